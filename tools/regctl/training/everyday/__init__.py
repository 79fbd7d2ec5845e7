"""Build the everyday vocabulary from WordNet and SigLIP. Needs the `words` extra."""
