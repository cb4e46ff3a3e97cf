"""Lie groups, warping and homographies."""
