"""Measuring predictions against labels: the metrics, and the `evaluate` and `compare` reports."""
