"""Timing on a GPU, and the search for faster schedules. Only the processes that touch a GPU import PyTorch."""
