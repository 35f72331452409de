"""Observing kernels: the access log of each dispatch, and the findings in it.

The modules above this package run kernels and never import it. It attaches itself to their hooks.
"""
