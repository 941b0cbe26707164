"""Simulations against known truth. Each module with a `main` rewrites its tables in docs/validation."""
