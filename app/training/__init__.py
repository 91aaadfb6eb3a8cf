"""From a labelled table to a fitted, validated pipeline."""
