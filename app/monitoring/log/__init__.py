"""The prediction log: a database table of served rows, with their ids, answers and outcomes.

Only `table` needs PyArrow, so a server does not import it.
"""
