"""The learnt scene: an atlas of charts, and the pictures composed from it."""
