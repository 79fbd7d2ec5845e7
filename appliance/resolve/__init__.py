"""Reference resolution: from words to a belief over the objects of a scene."""
