"""How Triton writes tensor descriptors, and the tiles that move through them."""

from collections.abc import Callable, Sequence

from codegen.ir.dtypes import FLOAT8S
from codegen.ir.nodes import Expr, Index

Text = Callable[[Expr], str]

_FLOAT8S = dict(zip(FLOAT8S, ("tl.float8e4nv", "tl.float8e5"), strict=True))


def described(pointer: str, dtype: str | None, terms: Sequence[tuple[Expr, Expr]], blocks: Expr, text: Text) -> str:
    """Kernels take a float8 as its byte, but a card that has descriptors has that type."""
    base = f"{pointer}.to(tl.pointer_type({_FLOAT8S[dtype]}))" if dtype in _FLOAT8S else pointer
    sizes, strides = (listed(part, text) for part in zip(*terms, strict=True))
    return f"tl.make_tensor_descriptor({base}, {sizes}, {strides}, {listed(blocks.children, text)})"


def listed(values: Sequence[Expr], text: Text) -> str:
    return f"[{', '.join(map(text, values))}]"


def as_tile(box: str, axes: Sequence[Index], frame: Sequence[Index], block: Callable[[Index], str]) -> str:
    """A box has the tensor's axes, and a tile the two of the frame."""
    own = [index for index in axes if index in frame]
    box += f".reshape({', '.join(map(block, own))})" * (len(axes) > 2)
    return box + ".T" * (own != [*frame])


def as_box(tile: str, axes: Sequence[Index], frame: Sequence[Index], block: Callable[[Index], str]) -> str:
    tile += ".T" * ([index for index in axes if index in frame] != [*frame])
    return tile + f".reshape({', '.join(block(index) if index in frame else '1' for index in axes)})" * (len(axes) > 2)
