"""A running value for each key, as in a counting sort. `plan.py` tells how it is drafted."""
