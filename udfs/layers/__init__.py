"""Layers: each gives every observation a value from its place."""
