"""Training: turn a labelled table into a fitted, validated pipeline."""
