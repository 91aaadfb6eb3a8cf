"""The `classifyd` command."""
