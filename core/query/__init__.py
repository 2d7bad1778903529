"""A release's tables in SQL."""
