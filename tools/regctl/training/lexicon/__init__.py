"""Fit the word and relation classifiers to episodes."""
