"""The motion that the camera does not explain, and where it has paused."""
