"""The shipped models and what they are made from."""
