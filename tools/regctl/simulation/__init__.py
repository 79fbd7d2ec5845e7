"""Rendered tables, and simulated speakers, voices and listeners."""
