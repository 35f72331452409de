"""The user's functions and their arguments, from `FILE.py:FUNC` and what goes with it."""
