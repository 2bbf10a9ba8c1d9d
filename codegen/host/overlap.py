"""The check that an op in place does not overwrite what it has yet to read."""

from collections.abc import Callable, Collection, Mapping, Sequence

from codegen.errors import CallError
from codegen.host.views import View, byte_range, item_size


def overlap_check(views: Mapping[str, View], overwritten: Collection[str]) -> Callable[[Sequence[int]], None]:
    """Gives a check of the views' addresses, which come in their order."""
    names = list(views)
    for name in overwritten:
        if _overlaps_itself(views[name]):
            raise CallError(
                f"{name} is overwritten, so its elements must not share memory; its strides are {views[name].strides}"
            )
    filled = [(at, *byte_range(view)) for at, view in enumerate(views.values()) if 0 not in view.shape]
    pairs = [(*a, *b) for a in filled for b in filled if names[a[0]] in overwritten and a[0] != b[0]]

    def check(addresses: Sequence[int]) -> None:
        for a, a_start, a_stop, b, b_start, b_stop in pairs:
            gap = addresses[b] - addresses[a]
            if a_start - b_stop < gap < a_stop - b_start and not _interleave(views[names[a]], views[names[b]], gap):
                raise CallError(f"{names[a]} is overwritten, so it must not share memory with {names[b]}")

    return check


def _overlaps_itself(view: View) -> bool:
    reach = 0
    for stride, size in sorted((abs(s), n) for n, s in zip(view.shape, view.strides, strict=True) if n > 1):
        if stride <= reach:
            return 0 not in view.shape
        reach += (size - 1) * stride
    return False


def _interleave(a: View, b: View, gap: int) -> bool:
    """Whether the two keep apart within some period, as two columns of one matrix do."""

    def within(view: View, period: int) -> tuple[int, int]:
        return byte_range(view._replace(strides=tuple(s if s * item_size(view) % period else 0 for s in view.strides)))

    for period in {abs(stride) * item_size(view) for view in (a, b) for stride in view.strides if stride}:
        (a_start, a_stop), (b_start, b_stop) = within(a, period), within(b, period)
        if a_stop - a_start <= (gap + b_start - a_start) % period <= period - (b_stop - b_start):
            return True
    return False
