"""Traces an example with as few of its numbers frozen as PyTorch allows."""

from collections.abc import Sequence

from codegen.convert.document import Document
from codegen.convert.tensors import Refused
from codegen.convert.tracing import Example, Untraceable, trace
from codegen.errors import SpecError
from codegen.frontend.reader import spec_from_text


def convert(example: Example) -> str:
    """The text of a spec that is known to load."""
    try:
        text = _most_general(example)
    except Refused as refusal:
        raise SpecError(f"the function {refusal}") from None
    try:
        spec_from_text(text, "converted")
    except SpecError as error:
        raise SpecError(f"the function's formula is no valid spec: {error.message}", error.where) from error
    return text


def _most_general(example: Example) -> str:
    """Some of PyTorch's operators take no symbolic floats, and some no symbolic sizes."""
    params = tuple(example.params)
    *attempts, last = dict.fromkeys([((), False), (params, False), ((), True), (params, True)])
    for fixed, static in attempts:
        try:
            return _text(example, fixed, static)
        except Untraceable:
            continue
    return _text(example, *last)


def _text(example: Example, fixed: Sequence[str], static: bool) -> str:
    """A param is fixed too if the text changes with its stand-in, as after `math.log(base)`."""
    traced = trace(example, fixed=fixed, static=static)
    text = Document(example, traced, fixed).text()
    for name, symbol in traced.symbols.params.items():
        if any(each.has(symbol) for each in traced.symbols.stand_ins.values()):
            again = trace(example, fixed=fixed, salts={name: 1 << 12}, static=static)
            if Document(example, again, fixed).text() != text:
                return _text(example, (*fixed, name), static)
    return text
