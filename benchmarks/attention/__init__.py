"""Attention beside FlexAttention and cuDNN, and other ops over pairs beside eager PyTorch and `torch.compile`."""
