"""The study area of an audit, and its files for a GIS."""
