"""Explains a wrong result of several dispatches by finding the first that went wrong.

A *step* is one dispatch, with a copy of each buffer that it wrote (`record`). A *stage* is a state
that one of the reference's own arrays passed through (`stages`). `matching` pairs the two, `host`
looks for a mistake after the last step, and `blame` puts the outcome into a finding.
"""
