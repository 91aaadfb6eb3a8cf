"""File formats. Each module reads one as a `FileSource`: named columns of untyped cells."""
