"""A study run again and again: what changed between runs, and intervals that allow for it."""
