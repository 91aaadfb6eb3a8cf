"""The users' own databases: running a query on one, and writing scores to one."""
