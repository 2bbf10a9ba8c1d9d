"""Random tensors and comparisons of results, both on the GPU, since a workload is too large to copy to the host."""

import math
from collections.abc import Iterable

import torch

from codegen.errors import CallError
from codegen.host.call import Call
from codegen.host.views import View, span_of
from codegen.ir.dtypes import FLOAT8S, ITEM_SIZES
from codegen.ir.evaluate import evaluate

COLD_BYTES = 200e6  # several times any L2 cache
MOST_SETS = 16
SECTOR_BYTES = 32  # what reading one element brings into the cache


def set_count(inputs: Iterable[View]) -> int:
    """How many copies of the inputs it takes for each call to find the cache cold."""
    touched = sum(min(math.prod(v.shape) * SECTOR_BYTES, (span_of(v) + 1) * ITEM_SIZES[v.dtype]) for v in inputs)
    return min(math.ceil(COLD_BYTES / max(touched, 1)), MOST_SETS)


def storage(view: View, device: str) -> torch.Tensor:
    """Flat memory for a tensor, gaps included."""
    if min(view.strides, default=0) < 0:
        raise CallError("timing runs on PyTorch tensors, which cannot have negative strides")
    return torch.empty(span_of(view) + 1, dtype=getattr(torch, view.dtype), device=device)


def shaped(flat: torch.Tensor, view: View) -> torch.Tensor:
    return flat.as_strided(view.shape, view.strides)


def drawn(call: Call, name: str, view: View, random: torch.Generator) -> torch.Tensor:
    """Flat memory for the input `name`, with random values from the spec's `draw`, or else normal ones."""
    if view.dtype in FLOAT8S:  # PyTorch cannot draw these
        float8: torch.dtype = getattr(torch, view.dtype)
        return drawn(call, name, view._replace(dtype="float32"), random).to(float8)
    flat, draw = storage(view, str(random.device)), call.spec.draw.get(name)
    arguments = [evaluate(argument, call.symbols) for argument in draw.args] if draw else []
    kind = draw.kind if draw else "normal"
    if kind == "integers":
        return flat.random_(int(arguments[0]), int(arguments[1]), generator=random)
    if kind == "choice":
        picks = torch.randint(len(arguments), flat.shape, generator=random, device=flat.device, dtype=torch.int32)
        return torch.tensor(arguments, dtype=flat.dtype, device=flat.device).index_select(0, picks)
    real = flat if flat.is_floating_point() else torch.empty_like(flat, dtype=torch.float32)
    (real.normal_ if kind == "normal" else real.uniform_)(*arguments, generator=random)
    if real is not flat:
        flat.copy_(real > 0 if flat.dtype == torch.bool else real.round())
    return flat


def poison(flat: torch.Tensor) -> None:
    """Fills it with bytes that are NaN or huge in every dtype, so that an element that no kernel wrote shows."""
    flat.view(torch.uint8).fill_(0x7F)


def agree(found: torch.Tensor, expected: torch.Tensor) -> bool:
    """Whether two flat results are equal, up to the rounding errors of another order of summation."""
    if torch.equal(found.view(torch.uint8), expected.view(torch.uint8)):
        return True
    if not expected.is_floating_point():
        return False
    kind = torch.finfo(expected.dtype)
    tolerance = kind.eps * {8: 1, 16: 2}.get(kind.bits, 256)
    if kind.bits == 8:  # PyTorch has no arithmetic on these
        found, expected = found.float(), expected.float()
    wide = torch.promote_types(expected.dtype, torch.float32)
    typical = float(torch.linalg.vector_norm(expected.nan_to_num(0, 0, 0), dtype=wide)) / math.sqrt(len(expected))
    return torch.allclose(found, expected, tolerance, tolerance * (typical + kind.tiny), equal_nan=True)


def relative_error(found: torch.Tensor, expected: torch.Tensor) -> float:
    """The norm of the difference over that of `expected`, which is first rounded to the dtype of `found`.

    Equal infinities, as of a mask, are left out. Any other infinity, any NaN or a wrong shape gives infinity.
    """
    if found.shape != expected.shape:
        return math.inf
    wide = torch.float32 if found.itemsize == 1 else torch.promote_types(found.dtype, torch.float32)
    expected = expected.to(found.dtype).to(wide)
    difference = float(torch.linalg.vector_norm(found.to(wide) - expected))
    if math.isnan(difference):
        masked = expected.isinf() & (found.to(wide) == expected)
        expected = expected.masked_fill(masked, 0)
        difference = float(torch.linalg.vector_norm(found.to(wide).masked_fill(masked, 0) - expected))
    error = difference and difference / (float(torch.linalg.vector_norm(expected)) or 1.0)
    return math.inf if math.isnan(error) else error
