"""`codegen build`: the routes of an op, and the standalone files that are printed from them."""
