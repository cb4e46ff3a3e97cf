"""The benchmark's cases, and the peers that they are timed beside."""
