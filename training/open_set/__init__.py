"""Rejecting photos of unknown species."""
