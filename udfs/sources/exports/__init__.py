"""The tables of observations that people download."""
