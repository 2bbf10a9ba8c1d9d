"""Tiles placed on threads: the per-thread IR that C-like targets print."""

from codegen.threads.boxes import BoxThreads
from codegen.threads.code import ThreadCode
from codegen.threads.lower import Threads
from codegen.threads.pairs import PairThreads
from codegen.threads.products import ProductThreads
from codegen.tiles.kernel import Kernel


def to_threads(kernel: Kernel) -> ThreadCode:
    if kernel.has_boxes:
        return BoxThreads(kernel).code()
    if kernel.matrices:
        return ProductThreads(kernel, kernel.matrices).code()
    return (PairThreads if kernel.factors else Threads)(kernel).code()
