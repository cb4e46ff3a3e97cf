"""The camera's motion from frames: points, keyframes, loops, cuts and relocalisation."""
