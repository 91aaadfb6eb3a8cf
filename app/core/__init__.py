"""What every layer shares: typed values, errors, warnings and logging."""
