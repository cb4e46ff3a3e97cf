"""One script for each table or figure, and the benchmarks."""
