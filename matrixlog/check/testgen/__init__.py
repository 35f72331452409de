"""Writes a check as a pytest file, with awkward sizes and regression cases."""
