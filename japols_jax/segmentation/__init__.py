"""What moves: motion features, the mask network, and the masks."""
