"""Estimators, one module each. `registry` lists them."""
