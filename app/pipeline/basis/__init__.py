"""The fitted expansions `ramps`, `pairs` and `kernel`: their terms, encoder and shapes."""
