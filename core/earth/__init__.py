"""Geometry on the globe, with no projection and so no seam at 180 degrees."""
