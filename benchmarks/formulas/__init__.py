"""Products of every kind, recurrences, and formulas that are not shipped, beside eager PyTorch and `torch.compile`."""
