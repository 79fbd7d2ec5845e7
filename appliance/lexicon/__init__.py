"""Features, and the word and relation classifiers that read them."""
