"""Train the published models that serve as baselines."""
