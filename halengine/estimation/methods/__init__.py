"""Ways to turn the fits into each arm's mean."""
