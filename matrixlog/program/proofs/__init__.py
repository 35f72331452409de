"""Asks z3 whether two iterations of a loop can touch one cell.

`execution` runs the program once on symbols and lists every access with its condition. `conflicts`
makes a second copy of a loop's accesses and asks whether the two can meet. `judge` adds what ties
iterations together in other ways, and `summary` turns that into claims.
"""
