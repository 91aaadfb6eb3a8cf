"""The HTTP interface: thin routes, wire schemas and problem documents."""
