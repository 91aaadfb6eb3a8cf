"""The database, its migrations, and blobs."""
