"""Learnt homographies for aerial video: the CNN, the LSTM and their training."""
