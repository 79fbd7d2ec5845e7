"""Find, Guide, teaching and the menu as state machines, with no clock, thread or device inside."""
