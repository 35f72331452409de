"""What all ports share. Not public."""
