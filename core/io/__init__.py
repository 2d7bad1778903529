"""Files, S3, streams, downloads and threads."""
