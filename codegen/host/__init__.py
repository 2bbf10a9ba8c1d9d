"""What happens on the host before a launch: checking a call, finding its sizes, and laying out its results.

`views`, `params`, `signature`, `arithmetic` and `torch_glue` are also pasted into generated files, so they import
nothing from the compiler but each other and `CallError`.
"""
