"""Pictures made from a model: clean plates, panoramas and stabilised views."""
