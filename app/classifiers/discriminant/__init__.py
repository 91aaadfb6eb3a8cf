"""LDA, QDA and Fisher's discriminant, and the covariance estimate that they share."""
