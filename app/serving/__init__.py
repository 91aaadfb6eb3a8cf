"""From a model's name to its answers: one path for every protocol."""
