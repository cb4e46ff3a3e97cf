"""From evidence to masks."""
