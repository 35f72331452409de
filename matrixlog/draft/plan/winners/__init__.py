"""Stores that collide, where the order of the iterations decides which one is left in a cell.

That iteration is the cell's *winner*: the last to store, the first to find the cell empty, or the
one with the best *key*, as in a depth test. Passes of atomic operations find its number, and the
loop then runs with only the winners storing, which makes its iterations independent.

`spellings` brings the usual ways to write such a test to one form, and `gates` recognises that.
`claims` writes the passes, from slices of the loop and `keys` as integers. `checks` keeps the
errors of the iterations that lose, and `plan` puts it all together.
"""
