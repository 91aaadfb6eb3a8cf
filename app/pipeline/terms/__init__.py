"""The kinds of term. Each has one module, in which it is encoded, scored, explained and exported.

`base.py` has the interface.
"""
