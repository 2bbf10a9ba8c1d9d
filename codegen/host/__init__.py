"""What happens on the host before a launch: checking a call, finding its sizes, and laying out its results.

The modules that `build/python_support.py` lists are also pasted into generated files, so they import nothing from the
compiler but each other.
"""
