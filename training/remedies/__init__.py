"""The losses, in PyTorch, that the remedies in `stats/remedies/` ask for."""
