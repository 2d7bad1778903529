"""The JVM, the session and its tasks."""
