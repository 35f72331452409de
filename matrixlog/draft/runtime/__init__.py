"""What a draft needs when it runs: `DraftCall`, and all that stands behind it."""
