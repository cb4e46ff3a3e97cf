"""The background model: samples, charts, and the prediction of a frame."""
