"""Train a whole bundle, on a base or from scratch, with unlearning and migrations."""
