"""Choosing among the ways through those steps, by estimated costs or by the tuner's results."""
