"""Logistic regression: the loss, the fits with and without a penalty, and Wald inference."""
