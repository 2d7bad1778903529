"""Models of photos, and a dataset for users' own."""
