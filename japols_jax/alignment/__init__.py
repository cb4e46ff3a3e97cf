"""Camera motion: pairwise measurements, pose graphs, SE-Sync and joint alignment."""
