"""A whole fitted model: feature schema, preprocessing, classifier and decision rule."""
