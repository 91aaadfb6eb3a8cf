"""Who is calling, and what they may do: keys, sessions and the role that each route needs."""
