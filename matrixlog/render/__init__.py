"""ASCII maps, rich text and HTML. Data in, text out."""
