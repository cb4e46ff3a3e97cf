"""Partially overlapping local subspaces, and the robust learners behind them."""
