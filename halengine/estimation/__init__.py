"""An analysis from parts: estimand, population, outcome kind, method, borrowing and interval."""
