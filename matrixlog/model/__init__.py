"""Recordings, findings and the saved format. Imports nothing else of ours."""
