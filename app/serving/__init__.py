"""Serving: load models by name and make predictions, independently of the protocol."""
