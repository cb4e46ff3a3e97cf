"""Threads, spill files, devices and the training loop: how work is run, not what it computes."""
