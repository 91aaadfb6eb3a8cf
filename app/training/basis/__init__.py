"""Fitting the expansions `ramps`, `pairs` and `kernel`."""
