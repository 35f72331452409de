"""Writes WGSL and host code for an unchanged Python function, and checks them.

    source --lower--> program --plan--> kernels and host steps --print--> files --check--> draft

`matrixlog.program` lowers and proves. `plan` decides which loops become kernels, `wgsl` and `host`
print the result, and `drafter` runs it all. Drafted code itself needs only `call`.
"""
