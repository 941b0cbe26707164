"""Outcome-blind simulation: the planned analyses, tried on real covariates and invented outcomes."""
