"""Benchmarks of the product and its baselines."""
