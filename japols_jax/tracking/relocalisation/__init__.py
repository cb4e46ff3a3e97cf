"""Placing frames that a model has never seen."""
