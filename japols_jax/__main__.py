from japols_jax.cli import script

script()
