"""Training of the vision networks, and conversion of the image encoder."""
