"""The HAL solver: bases that are never built, and the lasso path over them."""
