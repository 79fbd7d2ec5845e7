"""The systemd units, and the one permission that the service has."""
