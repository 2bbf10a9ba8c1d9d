"""Tiles placed on threads: the per-thread IR that C-like targets print."""
