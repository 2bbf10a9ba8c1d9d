"""How Triton writes tensor descriptors, and the tiles that move through them."""

from collections.abc import Callable, Sequence

from codegen.ir.dtypes import FLOAT8S
from codegen.ir.nodes import Expr, Index

Text = Callable[[Expr], str]

_FLOAT8S = dict(zip(FLOAT8S, ("tl.float8e4nv", "tl.float8e5"), strict=True))


def described(pointer: str, dtype: str | None, terms: Sequence[tuple[Expr, Expr]], blocks: Expr, text: Text) -> str:
    """The call that makes a descriptor. A float8 pointer arrives as bytes, and gets its own type back here."""
    base = f"{pointer}.to(tl.pointer_type({_FLOAT8S[dtype]}))" if dtype in _FLOAT8S else pointer
    sizes, strides = (listed(part, text) for part in zip(*terms, strict=True))
    return f"tl.make_tensor_descriptor({base}, {sizes}, {strides}, {listed(blocks.children, text)})"


def listed(values: Sequence[Expr], text: Text) -> str:
    return f"[{', '.join(map(text, values))}]"


def as_tile(box: str, axes: Sequence[Index], frame: Sequence[Index], block: Callable[[Index], str]) -> str:
    """Turns a box, which has all of the tensor's `axes`, into a tile with the two axes of `frame`."""
    own = [index for index in axes if index in frame]
    if len(axes) > 2:
        box += f".reshape({', '.join(map(block, own))})"
    return box if own == [*frame] else f"{box}.T"


def as_box(tile: str, axes: Sequence[Index], frame: Sequence[Index], block: Callable[[Index], str]) -> str:
    """The inverse of `as_tile`."""
    if [index for index in axes if index in frame] != [*frame]:
        tile += ".T"
    if len(axes) > 2:
        tile += f".reshape({', '.join(block(index) if index in frame else '1' for index in axes)})"
    return tile
