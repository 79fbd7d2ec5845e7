"""The game page and its server."""
