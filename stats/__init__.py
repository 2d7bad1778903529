"""Metrics, intervals, JSD and verdicts. Needs neither Spark nor PyTorch."""
