"""Migrations of what earlier releases stored. `status` loads `files` and `records`, so they import no heavy library."""
