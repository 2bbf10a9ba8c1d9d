"""A function for each spec, with its name, inputs and params. Each works in any float dtype."""
