"""The shipped ops beside PyTorch, held against their speed targets. Run `python -m benchmarks --help`."""
