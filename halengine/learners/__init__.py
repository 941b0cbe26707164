"""Learners for regressions: HAL with automatic settings, scikit-learn estimators and ensembles."""
