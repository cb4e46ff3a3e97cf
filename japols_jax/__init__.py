"""Separate what moves from what stays in video from a moving camera."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# Exports load on first use, so that `japols --help` never waits for JAX.
_HOMES = {
    "errors": ["InputError"],
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}
__all__ = sorted(_HOME_OF)

if TYPE_CHECKING:
    from japols_jax.errors import InputError as InputError


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOME_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
