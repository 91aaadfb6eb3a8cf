"""The classification methods, and the numerical code that they share."""
