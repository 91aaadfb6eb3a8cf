"""The durable queue and its supervisor. Knows no task."""
