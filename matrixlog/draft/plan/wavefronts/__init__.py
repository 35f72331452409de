"""Wavefronts: nests in which each cell needs its neighbours, as in a table or an in-place sweep.

The outer loop of such a nest runs over *rows* and the inner one over *columns*. Delay each row by a
few columns, the *skew*, and cells that then lie on one *diagonal* are independent. A third loop
around the two, over time steps or the slices of a volume, runs over *planes*.

`nests` makes the loops a perfect nest, `variables` moves its scalars into arrays, and `skews`
proves an order. `plan` then writes it as `diagonals` or as `tiles`, which `staging` keeps in
workgroup memory.
"""
