"""Rewrites an entry point to log its accesses, or to run as an unfriendly driver may run it."""
