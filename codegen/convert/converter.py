"""Traces an example with as few of its numbers frozen as PyTorch allows."""

import contextlib
from dataclasses import replace

from codegen.convert.document import document
from codegen.convert.draft import Draft
from codegen.convert.tensors import Refused
from codegen.convert.tracing import Example, Fixed, Untraceable, trace
from codegen.errors import SpecError
from codegen.frontend.reader import spec_from_text


def convert(example: Example) -> str:
    """The text of a spec that is known to load."""
    try:
        text = _with_most_params(example, 0)
    except Untraceable:  # some of PyTorch's operators take no symbolic sizes
        text = _with_most_params(example, len(example.inputs))
    try:
        spec_from_text(text, "converted")
    except SpecError as error:
        hint = "the function writes to an input; let it work on a `.clone()`" if "overwrites" in error.message else ""
        raise SpecError(f"the function's formula is no valid spec: {error.message}", error.where, hint) from error
    return text


def _with_most_params(example: Example, fixed_inputs: int) -> str:
    """Tries to keep every param variable, then to fix just one at the example's value, and last to fix them all."""
    params = tuple(example.params)
    *attempts, last = dict.fromkeys([(), *((name,) for name in params), params])
    for fixed in attempts:
        with contextlib.suppress(SpecError):
            return _text(example, Fixed(fixed, fixed_inputs))
    return _text(example, Fixed(last, fixed_inputs))


def _text(example: Example, fixed: Fixed) -> str:
    try:
        draft = Draft(example, trace(example, fixed))
        if draft.constrains_weights():
            return _text(example, replace(fixed, inputs=len(example.state)))
        text = document(draft, fixed.params)
        for name in filter(draft.trace.symbols.has_stand_in, example.params):
            # If the text changes when the param's stand-ins do, it has leaked into a literal, as in `math.log(base)`.
            if document(Draft(example, trace(example, fixed, moved=name)), fixed.params) != text:
                return _text(example, replace(fixed, params=(*fixed.params, name)))
    except Refused as refusal:
        raise SpecError(f"the function {refusal}") from None
    return text
