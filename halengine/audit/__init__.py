"""Checking a past run, and packing it for others to check."""
