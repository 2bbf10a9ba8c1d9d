"""From a spec file to its ops. Whatever the file holds, reading it gives a Spec or raises SpecError."""

from codegen.frontend.library import find_spec
from codegen.frontend.reader import read_spec

__all__ = ["find_spec", "read_spec"]
