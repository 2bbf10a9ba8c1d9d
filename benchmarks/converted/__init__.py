"""Specs from `codegen.from_torch` beside specs that were written directly."""
