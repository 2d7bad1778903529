"""Polygon layers. A point is tested against a polygon in the CRS of its file, where its edges are straight."""
