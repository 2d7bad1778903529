"""Streaming, training and the study. Starts no JVM."""
