"""Gradients. The backward of an op is an op, so it is scheduled and printed like any other."""
