"""Objects: the regions of the masks, tracked over time."""
