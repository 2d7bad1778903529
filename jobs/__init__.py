"""The Spark jobs and their DataFrame transforms."""
