"""Rebuild the shipped language models from a seed."""
