"""Files in, typed tables out; results back to files.

A format's module gives a `Source` of raw cells. One pass over it (`survey`) tallies the `forms`
that each column's cells take, `inference` turns the tally into a `ColumnReader`, and a second pass
reads the cells: to partitions (`convert`) or to rows for a model (`scan`).
"""
