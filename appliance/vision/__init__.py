"""Object detection in single frames, and tracking of objects across frames."""
