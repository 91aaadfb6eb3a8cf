"""The prediction log: served rows with their ids, answers and outcomes.

Rows are stored in segments: columnar files of one version's rows. The database lists the segments,
each with a packed array of its rows' outcomes. A segment is open at first: lookups search it, and
compaction merges it with others. Once it is large it gets a number, and its ids go into the index.

`ids`, `record`, `schemas`, `store`, `writer` and `upkeep` need no PyArrow. A server imports the
others only once a log is used.
"""
