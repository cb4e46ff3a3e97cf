"""Placing an unseen frame in a learnt scene."""
