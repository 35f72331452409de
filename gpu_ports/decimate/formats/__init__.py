"""Decoders of the packed splat formats. Each gives the columns that a plain PLY file has."""
