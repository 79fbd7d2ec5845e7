"""Evaluation of vision, speech recognition and both games, each beside its baselines."""
