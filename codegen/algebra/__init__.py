"""Rewrites of a formula that keep its values and its gradients, and let kernels compute it without large temporaries."""
