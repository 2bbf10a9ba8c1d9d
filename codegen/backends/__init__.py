"""Printers, one folder per target."""
