"""What keeps a loop from running in parallel: verdicts, cycles and gather formulas."""
