"""The main loop, its workers, its health reporting and its start-up."""
