"""Cross-fitted regressions that estimators share."""
