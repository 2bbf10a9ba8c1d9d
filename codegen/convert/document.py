"""A trace as the text of a spec."""

import itertools
import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import sympy
import torch

from codegen.convert.inlining import statements
from codegen.convert.integers import Index, Known, Quotient, Remainder
from codegen.convert.lowering import Lowering
from codegen.convert.printing import Names, Printer
from codegen.convert.tensors import Tensor, indices_of
from codegen.convert.terms import Apply, Definition, Fold, Read, Term, rebuilt, sloped_inputs, walk
from codegen.convert.tracing import Example, Trace
from codegen.frontend.names import FUNCTIONS
from codegen.frontend.reductions import REDUCTIONS

_KEYWORDS = ("inf", "nan", "pi", "true", "false", "pad", "range", "cast", "dtype", "int", "float", "layout", "strides")
_SEQUENCES = {1: "N", 2: "N D", 3: "B T D", 4: "B H T D"}
_IMAGES = {3: "N C L", 4: "N C H W", 5: "N C D H W"}
_FILTERS = {3: "O CG K", 4: "O CG KH KW", 5: "O CG KD KH KW"}
_SECOND = {"T": "S", "H": "HK", "N": "M"}
_LETTERS = "EFKMOPQRSUVWXYZ"
_NARROW = (torch.float16, torch.bfloat16)
_FLOATS = (*_NARROW, torch.float32, torch.float64)


class Document:
    def __init__(self, example: Example, trace: Trace, fixed: Sequence[str]) -> None:
        self._example, self._trace, self._fixed = example, trace, fixed
        lowering = Lowering(trace)
        self._inputs = dict(zip(lowering.inputs, (tensor for _, tensor in example.inputs), strict=True))
        self._state = dict(zip(lowering.inputs[::-1], reversed(example.state), strict=False))
        self._changed = [lowering.inputs[position] for position in trace.changed]
        returned = [(name, result) for name, result in trace.outputs if result not in trace.changed.values()]
        self._results = [lowering[result] for result in (*(each for _, each in returned), *trace.changed.values())]
        self._statements, self._outputs = statements([_output(tensor) for tensor in self._results])

        self._free = Names([*_KEYWORDS, *(f"d_{name}" for name, _ in example.inputs)])
        self._names: dict[Any, str] = {trace.symbols.known(name): self._free.take(name) for name in example.params}
        for each, (name, _) in zip(self._inputs, example.inputs, strict=True):
            self._names[each] = self._free.take(name)
        # A name that starts with `d_` would be taken for that of a gradient.
        self._free.taken |= {*FUNCTIONS, *REDUCTIONS, *(name.removeprefix("d_") for name in self._names.values())}
        wishes = [result.step.variable if name[:1].isdigit() else name for name, result in returned]
        wishes += [f"new_{self._names[source]}" for source in self._changed]
        for output, wish in zip(self._outputs, wishes, strict=True):
            self._names[output] = self._free.take(wish, "y", "out")
        self._free.taken |= {f"d_{name}" for name in self._names.values()}
        self._derived = self._name_sizes()
        for each in self._statements:
            if each not in self._names:
                self._names[each] = self._free.take(each.variable or self._layer_of(each) or each.name or "value")
            each.body = self._with_dtypes(each.body, each)

    def _layer_of(self, definition: Definition) -> str:
        """The name of the submodule whose weights it reads."""
        paths = (self._state.get(term.source, "") for term in walk(definition.body) if isinstance(term, Read))
        layers = [path.split(".")[-2] for path in paths if "." in path]
        return next((layer for layer in reversed(layers) if layer.isidentifier()), "")

    def _name_sizes(self) -> list[sympy.Expr]:
        """Gives the sizes that are worth a line under `sizes`."""
        steps = [step for step in self._trace.steps if re.search("conv|pool|upsample", step.operator)]
        filters = [step.arguments.get("weight") for step in steps]
        for each, result in zip(self._inputs, self._trace.inputs, strict=True):
            rank, is_like_first = len(each.indices), len(each.indices) == len(next(iter(self._inputs)).indices)
            usual = _FILTERS if result in filters else {} if each in self._state else _IMAGES if steps else _SEQUENCES
            for index, wish in itertools.zip_longest(each.indices, usual.get(rank, "").split() * is_like_first):
                size = sympy.S(index.extent).as_coeff_Mul()[1]
                if isinstance(size, Known) and size not in self._names:
                    self._names[size] = self._free.take(wish, _SECOND.get(wish, ""), *_LETTERS)
        extents = (sympy.S(index.extent) for each in self._statements for index in each.indices)
        derived = {each: "O" for each in extents if sum(1 for _ in sympy.preorder_traversal(each)) > 3}
        derived |= {each: "G" for each in self._divisors() if isinstance(each, Quotient) and each.args[1].is_Symbol}
        for size, letter in derived.items():
            largest = max(size.atoms(Known), key=lambda known: (known.example, self._names[known]))
            self._names[size] = self._free.take(letter + self._names[largest] * (letter == "O"))
        return list(derived)

    def _terms(self) -> list[Term]:
        return [term for each in self._statements for body in each.terms for term in walk(body)]

    def _divisors(self) -> list[sympy.Expr]:
        integers = (term for term in self._terms() if isinstance(term, sympy.Expr))
        parts = (part for each in integers for part in sympy.preorder_traversal(each))
        return [part.args[1] for part in parts if isinstance(part, Quotient | Remainder) and part.has(Index)]

    def _weights_sizes(self) -> set[Known]:
        return {known for each in self._state for index in each.indices for known in sympy.S(index.extent).atoms(Known)}

    def constrains_weights(self) -> bool:
        """Whether the module's own numbers, such as its count of heads, leave its weights' sizes little freedom."""
        equations = [each for each in self._trace.symbols.conditions() if isinstance(each, sympy.Eq)]
        return sum(each.has(*self._weights_sizes()) for each in equations) > 1

    def _dtype(self, dtype: torch.dtype) -> str | None:
        """As that of an input, so that the spec serves other dtypes too."""
        like = next((each for each, tensor in self._inputs.items() if tensor.dtype == dtype), None)
        return f"dtype({self._names[like]})" if like and dtype in _FLOATS else None

    def _with_dtypes(self, term: Term, definition: Definition) -> Term:
        """Spells the dtype of each cast, and drops a cast that storing an output repeats."""
        if not (isinstance(term, Apply) and term.function == "cast"):
            return rebuilt(term, lambda part: self._with_dtypes(part, definition))
        value, dtype = term.operands
        is_read = any(isinstance(e, Read) and e.source is definition for s in self._statements for e in walk(s.body))
        if term is definition.body and definition in self._outputs and not is_read and dtype != torch.float64:
            return self._with_dtypes(value, definition)
        return Apply("cast", (self._with_dtypes(value, definition), self._dtype(dtype) or _name_of(dtype)))

    def _output_type(self, output: Definition, dtype: torch.dtype) -> str:
        if output in (updates := self._outputs[len(self._outputs) - len(self._changed) :]):
            return f"dtype({self._names[self._changed[updates.index(output)]]})"
        if dtype == self._float:
            return "float"
        return "int" if dtype == torch.int64 else self._dtype(dtype) or _name_of(dtype)

    @property
    def _float(self) -> torch.dtype:
        return next((tensor.dtype for tensor in self._inputs.values() if tensor.dtype in _FLOATS), torch.float32)

    def _differentiable(self) -> list[Definition]:
        pairs = zip(self._outputs, self._results, strict=True)
        reached = sloped_inputs(Read(output, ()) for output, tensor in pairs if tensor.dtype.is_floating_point)
        floats = (each for each, tensor in self._inputs.items() if tensor.dtype in _FLOATS)
        return [each for each in floats if each in reached and each not in self._changed]

    def _static(self) -> list[Known]:
        """A model fixes its weights' sizes. Offsets, divisors and windows are faster when they are compiled in."""
        sizes = [*self._weights_sizes(), *self._divisors()]
        subscripts = (each for term in self._terms() if isinstance(term, Read) for each in term.subscripts)
        sums = [each for each in subscripts if isinstance(each, sympy.Add)]
        sizes += [part for each in sums for part in each.args if not part.has(Index)]
        stepping = {index for each in sums if len(each.atoms(Index)) > 1 for index in each.atoms(Index)}
        reduced = (index for term in self._terms() if isinstance(term, Fold) for index, _, _ in term.clauses)
        sizes += [sympy.S(index.extent) for index in reduced if index in stepping]
        found = set().union(*(size.atoms(Known) for size in sizes))
        return [size for size in self._names if size in found]

    def text(self) -> str:
        show, names, params = Printer(self._names), self._names, self._example.params
        plain = Printer({key: name for key, name in names.items() if key not in self._derived})

        def declared(each: Definition, dtype: str, show: Printer) -> str:
            return f"{names[each]}: {dtype}[{', '.join(show(index.extent) for index in each.indices)}]"

        def listed(keys: Iterable[Any]) -> str:
            lines = textwrap.wrap(", ".join(names[key] for key in keys), 106, break_long_words=False)
            return "[" + "\n  ".join(lines) + "]" if lines else ""

        known = self._trace.symbols.known
        conditions = [plain(condition) for condition in self._trace.symbols.conditions()]
        conditions += [f"{names[known(name)]} == {params[name]}" for name in self._fixed]
        formula = "\n".join(show.statement(each, each in self._outputs) for each in self._statements)
        differentiable = self._differentiable()
        workload = [f"{name}: {k.example}" for k, name in names.items() if isinstance(k, Known) and k.is_integer]
        outputs = zip(self._outputs, self._results, strict=True)
        updates = zip(self._outputs[len(self._outputs) - len(self._changed) :], self._changed, strict=True)
        keys: dict[str, str | list[str]] = {
            "inputs": [declared(each, _input_type(tensor.dtype), plain) for each, tensor in self._inputs.items()],
            "params": [f"{names[known(name)]}: float = {value}" for name, value in params.items()],
            "require": [f"- {condition}" for condition in dict.fromkeys(conditions)],
            "sizes": [f"{names[size]}: {plain(size)}" for size in self._derived],
            "static": listed(self._static()),
            "outputs": [declared(each, self._output_type(each, tensor.dtype), show) for each, tensor in outputs],
            "inplace": [f"{names[output]}: {names[source]}" for output, source in updates],
            "forward": "|\n" + "\n".join(f"  {line}" for line in formula.split("\n")),
            "backward": listed(differentiable),
            "frozen": listed(
                each for each in differentiable if each in self._state and not self._inputs[each].requires_grad
            ),
            "workloads": [f"example: {{{', '.join([*workload, f'dtype: {_name_of(self._float)}'])}}}"],
        }
        return "".join(
            f"{key}: {value}\n" if isinstance(value, str) else "\n  ".join([f"{key}:", *value]) + "\n"
            for key, value in keys.items()
            if value
        )


def _output(tensor: Tensor) -> Definition:
    indices = indices_of(tensor.shape)
    return Definition(tuple(indices), tensor[indices])


def _name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _input_type(dtype: torch.dtype) -> str:
    return "float" if dtype in _FLOATS else "int" if dtype in (torch.int32, torch.int64) else _name_of(dtype)
