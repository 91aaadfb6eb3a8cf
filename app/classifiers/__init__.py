"""One module per method, and the numerical parts that they share."""
