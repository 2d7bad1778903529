"""How the records differ from what was there to be recorded. None of it needs Spark."""
