"""The tensors and statements of a spec, before anything has a name."""

from collections.abc import Iterator

import sympy
import torch

from codegen.convert.inlining import statements
from codegen.convert.integers import Index, Known, Quotient, Remainder
from codegen.convert.lowering import Lowering
from codegen.convert.tensors import Tensor, indices_of
from codegen.convert.terms import Apply, Definition, Fold, Read, Term, differentiable_inputs, walk
from codegen.convert.tracing import Example, Trace

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


class Draft:
    def __init__(self, example: Example, trace: Trace) -> None:
        self.example, self.trace = example, trace
        lowering = Lowering(trace)
        # Each input with its example, and the last ones, a module's parameters and buffers, with PyTorch's names.
        self.inputs = dict(zip(lowering.inputs, (tensor for _, tensor in example.inputs), strict=True))
        self.state = dict(zip(lowering.inputs[::-1], reversed(example.state), strict=False))
        # The outputs are what the function returns, and then the inputs that it writes to.
        returned = [(name, result) for name, result in trace.outputs if result not in trace.changed.values()]
        results = [lowering[result] for result in (*(result for _, result in returned), *trace.changed.values())]
        self.statements, outputs = statements([_output(tensor) for tensor in results])
        self.outputs = {output: tensor.dtype for output, tensor in zip(outputs, results, strict=True)}
        self.returned = dict(zip(outputs, returned, strict=False))
        self.inplace = dict(zip(outputs[len(returned) :], (lowering.inputs[i] for i in trace.changed), strict=True))
        self._drop_last_casts()

    def _drop_last_casts(self) -> None:
        """Drops an output's cast to its own dtype, which storing does anyway, unless a statement reads the output."""
        read = {term.source for term in self.terms() if isinstance(term, Read)}
        for output in self.outputs.keys() - read:
            match output.body:
                case Apply("cast", (value, dtype)) if dtype == self.outputs[output] and not output.scatter:
                    output.body = value

    @property
    def dtype(self) -> torch.dtype:
        """The dtype that an output declared as `float` gets in the example."""
        return next((tensor.dtype for tensor in self.inputs.values() if tensor.dtype in FLOATS), torch.float32)

    def terms(self) -> Iterator[Term]:
        return (term for each in self.statements for body in each.terms for term in walk(body))

    def uses(self, *operators: str) -> bool:
        """Whether the function calls an operator with one of those in its name."""
        return any(name in step.operator for step in self.trace.steps for name in operators)

    def divisors(self) -> list[sympy.Expr]:
        """What the formula divides indices by."""
        integers = (term for term in self.terms() if isinstance(term, sympy.Expr))
        parts = (part for each in integers for part in sympy.preorder_traversal(each))
        return [part.args[1] for part in parts if isinstance(part, Quotient | Remainder) and part.has(Index)]

    def constrains_weights(self) -> bool:
        """Whether several equations tie the weights' sizes, as a count of heads does. Numbers then read better."""
        sizes = _knowns([index.extent for each in self.state for index in each.indices])
        return sum(isinstance(each, sympy.Eq) and each.has(*sizes) for each in self.trace.symbols.conditions()) > 1

    def differentiable(self) -> list[Definition]:
        reached = differentiable_inputs(Read(output, ()) for output, dtype in self.outputs.items() if dtype in FLOATS)
        reached -= set(self.inplace.values())
        return [each for each, tensor in self.inputs.items() if each in reached and tensor.dtype in FLOATS]

    def frozen(self) -> list[Definition]:
        """The differentiable inputs without `requires_grad`. If no argument has it, only a module's tensors count."""
        is_marked = any(tensor.requires_grad for each, tensor in self.inputs.items() if each not in self.state)
        unwanted = (each for each in self.differentiable() if not self.inputs[each].requires_grad)
        return [each for each in unwanted if is_marked or each in self.state]

    def static(self) -> set[Known]:
        """The sizes to compile in: those of weights, which a model fixes, and those that make kernels faster."""
        sizes = [*self.divisors(), *(index.extent for each in self.state for index in each.indices)]
        if self.uses("conv", "upsample"):
            sizes += [index.extent for each in self.inputs for index in each.indices[1:]]
        if self.uses("scaled_dot") or (self.uses("_softmax", ".soft") and self.uses("matmul", "bmm", "einsum")):
            # The width of the heads: each input's last axis, unless the scores' maximum runs over it, as in a mask.
            rows = [term.clauses[0][0].extent for term in self.terms() if isinstance(term, Fold) and term.kind == "max"]
            sizes += {index.extent for each in self.inputs for index in each.indices[-1:]} - set(rows)
        subscripts = (each for term in self.terms() if isinstance(term, Read) for each in term.subscripts)
        sums = [each for each in subscripts if isinstance(each, sympy.Add)]
        sizes += [part for each in sums for part in each.args if not part.has(Index)]  # offsets, as in `x[i + D]`
        # Windows: the reduced indices that a subscript adds to another index.
        stepping = {index for each in sums if len(each.atoms(Index)) > 1 for index in each.atoms(Index)}
        reduced = (index for term in self.terms() if isinstance(term, Fold) for index, _, _ in term.clauses)
        return _knowns([*sizes, *(index.extent for index in reduced if index in stepping)])

    def channels_last(self) -> list[Definition]:
        """The example's inputs that have that layout, and then the outputs that take it from them."""
        layout = torch.channels_last
        inputs = [e for e, x in self.inputs.items() if x.is_contiguous(memory_format=layout) and not x.is_contiguous()]
        outputs = [each for each in self.returned if len(each.indices) == 4]
        return [*inputs, *outputs] if inputs and self.uses("conv", "pool", "upsample") else []


def _output(tensor: Tensor) -> Definition:
    indices = indices_of(tensor.shape)
    return Definition(tuple(indices), tensor[indices])


def _knowns(sizes: list[sympy.Expr]) -> set[Known]:
    return {known for size in sizes for known in sympy.S(size).atoms(Known)}
