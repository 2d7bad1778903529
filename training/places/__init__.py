"""Models of which species live at a place."""
