"""Kinds of outcome: the fits that each needs, and its scores."""
