"""Hold and edit the trainable contents of a bundle."""
