"""The paper's network that guesses a frame's pose."""
