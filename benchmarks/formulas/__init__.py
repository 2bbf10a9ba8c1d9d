"""Products of every kind, and formulas that are not shipped, beside eager PyTorch and `torch.compile`."""
