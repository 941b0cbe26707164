"""SQL over sources and stored runs."""
