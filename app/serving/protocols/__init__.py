"""The prediction protocols. Each is a function from a `Call` to a `Reply`."""
