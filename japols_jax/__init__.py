"""Separate what moves from what stays in video from a moving camera."""

import lazy_loader

# The exports are listed in __init__.pyi and load on first use, so that `japols --help` never waits for JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
