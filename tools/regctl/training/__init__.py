"""Train the lexicon, Guide's policy and the vision networks. `jobs` is the entry point for bundles."""
