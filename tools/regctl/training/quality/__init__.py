"""Evaluate a trained bundle, and write it according to the verdict."""
