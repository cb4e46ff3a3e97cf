"""JAX's persistent compilation cache, which spares every run after the first its compilations."""

import os
import sys
import warnings

import platformdirs


def use_compilation_cache() -> None:
    """Cache in the user's cache folder, unless JAX_COMPILATION_CACHE_DIR names another."""
    folder = os.environ.get("JAX_COMPILATION_CACHE_DIR", str(platformdirs.user_cache_path("japols") / "jax"))
    for name, value in {"jax_compilation_cache_dir": folder, "jax_persistent_cache_min_compile_time_secs": 0}.items():
        if jax := sys.modules.get("jax"):
            jax.config.update(name, value)
        else:  # it reads these when it loads
            os.environ[name.upper()] = str(value)
    # Without a usable cache JAX compiles afresh, which costs only time.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache entry")
