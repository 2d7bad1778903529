"""Presets and Spark defaults, as data."""
