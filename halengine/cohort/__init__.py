"""The cohort: checked rows from every source, aligned under one set of column names."""
