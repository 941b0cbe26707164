"""Typed settings: the one vocabulary of study files and `analyze`."""
