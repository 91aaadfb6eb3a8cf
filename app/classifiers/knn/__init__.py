"""k nearest neighbours: distances, exact search and the vote."""
