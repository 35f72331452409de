"""Running values, conditional counters and lists. `plan.py` tells how they are drafted."""
