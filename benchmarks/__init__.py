"""Speed and memory. Each module with a `main` prints its tables; docs/benchmarks holds the latest."""
