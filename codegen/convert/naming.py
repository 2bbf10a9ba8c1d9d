"""Names for a draft's tensors, params and sizes: the user's own where there are any, and else the customary ones."""

import itertools
import keyword
import re
from collections.abc import Iterable
from typing import Any

import sympy

from codegen.convert.draft import Draft
from codegen.convert.integers import Known, Quotient
from codegen.convert.terms import Definition, Read, walk
from codegen.frontend.names import FUNCTIONS
from codegen.frontend.reductions import REDUCTIONS
from codegen.ir.walk import fresh

_KEYWORDS = ("inf", "nan", "pi", "true", "false", "pad", "range", "cast", "dtype", "int", "float", "layout", "strides")
# By the number of axes.
_SEQUENCES = {1: "N", 2: "N D", 3: "B T D", 4: "B H T D"}
_IMAGES = {3: "N C L", 4: "N C H W", 5: "N C D H W"}
_FILTERS = {3: "O CG K", 4: "O CG KH KW", 5: "O CG KD KH KW"}
_SECOND_CHOICES = {"T": "S", "H": "HK", "N": "M"}
_LETTERS = "EFKMOPQRSUVWXYZ"


class Names:
    """Gives out each name once."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)

    def take(self, *wishes: str) -> str:
        """The first wish that is free once it is made an identifier, or else the first wish with a number."""
        valid = [re.sub(r"^(?=\d)", "_", re.sub(r"\W", "_", wish, flags=re.ASCII)) for wish in wishes if wish]
        valid = [wish + "_" * keyword.iskeyword(wish) for wish in valid]
        name = fresh(next((wish for wish in valid if wish not in self.taken), valid[0]), self.taken)
        self.taken.add(name)
        return name


def names_of(draft: Draft) -> dict[Any, str]:
    """A name for each Definition, each param and size, and each expression that is worth a line under `sizes`."""
    example = draft.example
    # A name that starts with `d_` would be taken for that of a gradient.
    free = Names([*_KEYWORDS, *(f"d_{name}" for name, _ in example.inputs)])
    names: dict[Any, str] = {draft.trace.symbols.known(name): free.take(name) for name in example.params}
    names |= {each: free.take(name) for each, (name, _) in zip(draft.inputs, example.inputs, strict=True)}
    free.taken |= {*FUNCTIONS, *REDUCTIONS, *(name.removeprefix("d_") for name in names.values())}
    for output, (key, result) in draft.returned.items():
        names[output] = free.take(result.step.variable if key[:1].isdigit() else key, "y", "out")
    names |= {output: free.take(f"new_{names[source]}") for output, source in draft.inplace.items()}
    free.taken |= {f"d_{name}" for name in names.values()}

    for each in draft.inputs:
        for index, wish in itertools.zip_longest(each.indices, _letters(draft, each), fillvalue=""):
            size = sympy.S(index.extent).as_coeff_Mul()[1]  # type: ignore[union-attr]
            if isinstance(size, Known) and size not in names:
                names[size] = free.take(wish, _SECOND_CHOICES.get(wish, ""), *_LETTERS)
    for size in draft.divisors():
        if isinstance(size, Quotient) and size.args[1].is_Symbol and size not in names:
            names[size] = free.take("G")
    for size in (sympy.S(index.extent) for each in draft.statements for index in each.indices):
        if size not in names and len([*sympy.preorder_traversal(size)]) > 3:
            largest = max(size.atoms(Known), key=lambda known: (known.example, names[known]))
            names[size] = free.take(f"O{names[largest]}")

    for each in draft.statements:
        if each not in names:
            names[each] = free.take(each.variable or _layer_of(draft, each) or each.name or "value")
    return names


def _letters(draft: Draft, tensor: Definition) -> list[str]:
    """The customary names of an input's axes, if it has any."""
    inputs, rank = list(draft.inputs), len(tensor.indices)
    filters = [step.arguments.get("weight") for step in draft.trace.steps if "conv" in step.operator]
    if draft.trace.inputs[inputs.index(tensor)] in filters:
        return _FILTERS.get(rank, "").split()
    if tensor in draft.state or rank != len(inputs[0].indices):
        return []
    is_image = draft.uses("conv", "pool", "upsample", "batch_norm", "group_norm", "instance_norm", "shuffle")
    return (_IMAGES if is_image else _SEQUENCES).get(rank, "").split()


def _layer_of(draft: Draft, definition: Definition) -> str:
    """The name of the submodule whose weights it reads."""
    paths = (draft.state.get(term.source, "") for term in walk(definition.body) if isinstance(term, Read))
    layers = [path.split(".")[-2] for path in paths if "." in path]
    return next((layer for layer in reversed(layers) if layer.isidentifier()), "")
