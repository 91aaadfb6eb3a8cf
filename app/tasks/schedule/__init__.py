"""A model's schedule. Servers import this package, so it must not import PyArrow."""
