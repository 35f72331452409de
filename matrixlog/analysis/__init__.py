"""Questions about a recording. Recording in, data out, no printing."""
