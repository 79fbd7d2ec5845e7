"""The installed table, on a Debian system that is booted under QEMU. docs/development.md says how to run it."""
