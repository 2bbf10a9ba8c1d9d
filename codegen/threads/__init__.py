"""Tiles placed on threads: the per-thread IR that C-like targets print."""

from codegen.schedule.tilings.placement import LOADING_WARPS, WORKING_WARPS
from codegen.threads.boxes import BoxThreads
from codegen.threads.code import ThreadCode
from codegen.threads.lower import Threads
from codegen.threads.pairs import PairThreads
from codegen.threads.products import ProductThreads
from codegen.threads.relay import with_roles
from codegen.tiles.kernel import Kernel


def to_threads(kernel: Kernel) -> ThreadCode:
    if kernel.has_boxes:
        return BoxThreads(kernel).code()
    if kernel.matrices:
        return ProductThreads(kernel, kernel.matrices).code()
    if kernel.factors and kernel.warps == WORKING_WARPS + LOADING_WARPS:
        return with_roles(kernel)
    return (PairThreads if kernel.factors else Threads)(kernel).code()
