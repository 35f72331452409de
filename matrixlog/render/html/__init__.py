"""One self-contained page on which a trace can be explored."""
