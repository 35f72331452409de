"""Passes that make a planned program faster and leave its meaning as it is.

Each is a function from a `Tuning` to a new body for its program, in a file that states its
condition. `passes.py` has their order. Whatever they leave is proved again before it is printed.
"""
