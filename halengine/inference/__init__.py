"""Standard errors, intervals and sensitivity analyses."""
