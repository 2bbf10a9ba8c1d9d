"""Generated ops in a Llama of the `transformers` library."""

from examples.llama.swapping import DEFAULT, SWAPS, swap

__all__ = ["DEFAULT", "SWAPS", "swap"]
