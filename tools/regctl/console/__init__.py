"""The owner's console: a page served on the workstation, which reaches the device as the other commands do."""
