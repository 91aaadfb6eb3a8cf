"""Models, versions, aliases and datasets, and the artifact format."""
