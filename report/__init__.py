"""The HTML report and the documents that describe a release."""
