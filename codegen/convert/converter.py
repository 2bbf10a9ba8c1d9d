"""Traces an example with as few of its numbers frozen as PyTorch allows."""

import contextlib
import itertools
from dataclasses import replace

from codegen.convert.document import Document
from codegen.convert.tensors import Refused
from codegen.convert.tracing import Example, Fixed, Untraceable, trace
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
    options = itertools.product((0, len(example.inputs)), ((), tuple(example.params)))
    *attempts, last = dict.fromkeys(Fixed(params, inputs) for inputs, params in options)
    for fixed in attempts:
        with contextlib.suppress(Untraceable):
            return _text(example, fixed)
    return _text(example, last)


def _text(example: Example, fixed: Fixed) -> str:
    traced = trace(example, fixed, {})
    document = Document(example, traced, fixed.params)
    if document.constrains_weights():
        return _text(example, replace(fixed, inputs=len(example.state)))
    text = document.text()
    for name, symbol in traced.symbols.params.items():
        # Python has computed with the param, as in `math.log(base)`, if the text changes with its stand-in.
        has_stand_in = any(each.has(symbol) for each in traced.symbols.stand_ins.values())
        if has_stand_in and Document(example, trace(example, fixed, {name: 1 << 12}), fixed.params).text() != text:
            return _text(example, replace(fixed, params=(*fixed.params, name)))
    return text
