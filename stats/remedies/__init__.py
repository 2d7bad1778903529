"""Controls and remedies: each changes what a model trains on, its loss, or its predictions."""
