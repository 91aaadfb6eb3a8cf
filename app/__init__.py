"""classifyd: train, store and serve classifiers over HTTP."""
