"""The mathematics of an op: expressions, definitions, and what can be proved about them."""
