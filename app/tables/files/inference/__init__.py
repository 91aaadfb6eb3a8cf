"""Type inference: from statistics of a column's cells to its type and its parser."""
