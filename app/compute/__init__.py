"""Arrays, partitions and threads, and arithmetic as data."""
