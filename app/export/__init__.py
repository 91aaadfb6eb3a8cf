"""Models that run outside the service: as SQL, as ONNX and as a scorecard."""
