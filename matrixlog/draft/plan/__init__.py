"""Decides which loops become kernels. Each pass takes a program and gives another.

No rearrangement is trusted. Each is only proposed, and kept if the prover then shows that the
loops that it would spread over invocations are independent.
"""
