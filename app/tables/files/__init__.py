"""Reading files into typed tables, and writing results back to files.

A module of `formats` opens a file as a `FileSource` of untyped cells. A first pass gathers
statistics of each column, from which `inference` chooses its type and its parser. A second pass
parses the cells: into stored partitions (`convert`), or into rows for a model to score (`scan`).
"""
