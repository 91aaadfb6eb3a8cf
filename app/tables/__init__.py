"""Typed, partitioned tables, and the ways to get one."""
