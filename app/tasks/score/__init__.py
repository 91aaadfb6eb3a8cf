"""The `score` job: predicts every row of a table, and ranks, previews and logs the result."""
