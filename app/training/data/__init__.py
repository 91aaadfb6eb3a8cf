"""Preparing a table for training: its columns' roles, classes, feature schema and rows."""
