"""Plans that turn a loop into other loops, which are then planned in turn.

`carries` works out counters and values from the iteration before, `peeling` cuts the range,
`distribution` splits the body, `searches` takes loops that end early, and `pairs` turns updates of
both partners into gathers. The last proof shows only that the new loops are parallel, so each plan
states why its loops do what the old one did.
"""
