"""Functions that run on Spark's executors, and can be tested without Spark."""
