"""What `regctl provision` puts on a device, other than the units."""
