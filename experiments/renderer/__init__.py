"""The random layered clips that the mask network is trained on."""
