"""Fitting the expansions `bins`, `ramps`, `pairs`, `kernel` and `rules`."""
