"""Ways to add external data to a randomised trial."""
