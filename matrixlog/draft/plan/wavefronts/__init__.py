"""Wavefronts: nests in which each cell needs its neighbours, as in a table or an in-place sweep.

The outer loop of such a nest runs over *rows* and the inner one over *columns*. Delay each row by a
few columns, the *skew*, and cells that then lie on one *diagonal* are independent. A third loop
around the two, over time steps or the slices of a volume, runs over *planes*.

`rows` and `nests` make the loops a perfect nest, `variables` and `temporaries` give each row what
must be its own, and `skews` proves an order. `plan` then writes it as `diagonals` or as `tiles`.
`layouts` sizes those, `stages` and `staging` keep them in workgroup memory, and `preparing`
shortens their steps.
"""
