"""Kinds of interval."""
