apiVersion: v2
name: classifyd
description: Post a labelled table, get a stored, versioned classifier; post rows, get validated predictions.
type: application
version: 0.3.0
appVersion: 0.3.0
