"""Rewrites of a formula that keep its values and its gradients, so that kernels need no large temporaries."""
