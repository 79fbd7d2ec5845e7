"""Train Guide's listener model and policy."""
