"""Watching models in production: counts of served rows, the prediction log, and alerts."""
