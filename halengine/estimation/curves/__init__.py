"""Whole curves: doubly robust pseudo-outcomes, smoothed by an undersmoothed HAL."""
