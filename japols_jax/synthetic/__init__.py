"""Clips with known truth, for the demo, tests, training and experiments."""
