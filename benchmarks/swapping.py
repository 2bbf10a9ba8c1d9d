"""One network in one dtype beside its copy with generated layers. This runs in a worker, which keeps the two.

Rounding can flip a ReLU or a pool's winner, and a few flips outweigh all other error in a gradient. So a float64 run
makes those choices, and both versions repeat them. Batch norm still magnifies error, in 16 bits until little is left to
compare, so each generated layer is also held against float64 on the very tensors that it met.
"""

import copy
import functools
import math
import pkgutil
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks import layers
from benchmarks.layers import Kernels, Layer
from codegen.host.torch_glue import view_of
from codegen.tuner.arrays import relative_error
from codegen.tuner.benchmark import tolerance_for
from codegen.tuner.card import Card
from codegen.tuner.worker_api import WorkerApi

Results: TypeAlias = Mapping[str, Tensor]  # the logits, and each parameter's gradient
Repeat: TypeAlias = Callable[[Tensor], Tensor]

MULTIPLE = 5  # of PyTorch's own error, for each tensor
SECONDS = 0.1  # of running, for a step time
FORMATS = {"float32": torch.contiguous_format, "bfloat16": torch.channels_last}


def _op_of(module: nn.Module) -> tuple[str, dict[str, Any]]:
    if not isinstance(module, nn.Conv2d):
        return "linear", {}
    if module.padding_mode != "zeros":
        raise ValueError(f"{module} does not pad with zeros")
    return "conv2d", {name: getattr(module, name) for name in ("stride", "padding", "dilation", "groups")}


def _layers_of(network: nn.Module) -> dict[str, nn.Conv2d | nn.Linear]:
    return {name: module for name, module in network.named_modules() if isinstance(module, nn.Conv2d | nn.Linear)}


class Generated(nn.Module):
    def __init__(self, module: nn.Conv2d | nn.Linear, kernels: Kernels, emulate: bool) -> None:
        super().__init__()
        self.weight, self.bias = module.weight, module.bias
        self.name, self.params = _op_of(module)
        self.op = layers.load(self.name, kernels, emulate)

    def forward(self, x: Tensor) -> Any:
        return self.op(x, self.weight, self.bias, **self.params)


def swapped(network: nn.Module, kernels: Kernels, emulate: bool) -> nn.Module:
    network = copy.deepcopy(network)
    for name, module in _layers_of(network).items():
        network.set_submodule(name, Generated(module, kernels, emulate))
    return network


def _with_gates(network: nn.Module, hook: Callable[..., Any]) -> nn.Module:
    for module in network.modules():
        if isinstance(module, nn.ReLU | nn.ReLU6 | nn.MaxPool2d):
            vars(module)["inplace"] = False
            module.register_forward_hook(hook)
    return network


class Pair:
    def __init__(self, card: Card, maker: str, dtype: str, shape: tuple[int, ...], kernels: Kernels) -> None:
        """`maker` is MODULE:FUNCTION."""
        torch.manual_seed(0)
        self._card, self._kernels, self._dtype, self._format = card, kernels, getattr(torch, dtype), FORMATS[dtype]
        network = pkgutil.resolve_name(maker)()
        for module in network.modules():
            if isinstance(module, nn.Dropout):
                module.p = 0.0
        probe = copy.deepcopy(network).eval()
        self._original = network.to(card.device, self._dtype, memory_format=self._format)
        self._images = self._laid_out(torch.randn(shape, device=card.device, dtype=self._dtype))
        self._labels = torch.arange(shape[0], device=card.device)
        self.layers: list[Layer] = []
        for name, module in _layers_of(probe).items():
            module.register_forward_pre_hook(functools.partial(self._note_layer, self._original.get_submodule(name)))
        probe(torch.zeros(1, *shape[1:]))

    def _laid_out(self, tensor: Tensor) -> Tensor:
        return tensor.contiguous(memory_format=self._format) if tensor.dim() == 4 else tensor

    def _note_layer(self, module: nn.Module, _: nn.Module, inputs: tuple[Tensor]) -> None:
        x = self._laid_out(torch.empty(len(self._images), *inputs[0].shape[1:], dtype=self._dtype, device="meta"))
        views = tuple((name, view_of(name, tensor)) for name, tensor in [("x", x), *module.named_parameters()])
        op, params = _op_of(module)
        self.layers.append(Layer(op, views, tuple(params.items()), not inputs[0].requires_grad))

    def _swapped(self) -> nn.Module:
        return swapped(self._original, self._kernels, self._card.number is None)

    def _step(self, network: nn.Module, images: Tensor) -> Results:
        logits, parameters = network(images), dict(network.named_parameters())
        loss = F.cross_entropy(logits, self._labels % logits.shape[1])
        gradients = torch.autograd.grad(loss, list(parameters.values()))
        return {"logits": logits.detach(), **dict(zip(parameters, gradients, strict=True))}

    def time(self, generated: bool) -> float:
        """Microseconds for the forward, the loss and the backward."""
        network = self._swapped() if generated else self._original
        time = self._card.time([functools.partial(self._step, network, self._images)], SECONDS)
        self._card.release()
        return time

    def plan(self) -> None:
        for layer in set(self.layers):
            for stage in layers.STAGES:
                layers.plan(layer, stage, self._kernels, self._card.name)

    def _choice(self, gate: nn.Module, x: Tensor, y: Tensor) -> Repeat:
        if isinstance(gate, nn.MaxPool2d):
            pool = copy.copy(gate)
            pool.return_indices = True
            _, winners = pool.forward(x)
            return lambda x: self._laid_out(x.flatten(2).gather(2, winners.flatten(2)).view(winners.shape))
        is_open, bound = self._laid_out(x == y), self._laid_out(y.to(self._dtype))
        return lambda x: torch.where(is_open, x, bound)

    def compare(self) -> dict[str, Any]:
        choices: list[Repeat] = []
        layer_errors: dict[str, float] = {}

        def record(gate: nn.Module, inputs: tuple[Tensor], y: Tensor) -> None:
            choices.append(self._choice(gate, inputs[0].detach(), y.detach()))

        def repeating(network: nn.Module) -> Results:
            left = deque(choices)
            return self._step(_with_gates(network, lambda gate, inputs, y: left.popleft()(inputs[0])), self._images)

        ours = self._swapped()
        for name in _layers_of(self._original):
            ours.get_submodule(name).register_forward_hook(functools.partial(_watch, layer_errors, name))
        searches, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
        try:
            exact = self._step(_with_gates(copy.deepcopy(self._original).double(), record), self._images.double())
            found = judge(exact, repeating(copy.deepcopy(self._original)), repeating(ours))
        finally:
            torch.backends.cudnn.benchmark = searches
        worst = max(layer_errors, key=layer_errors.__getitem__)
        allowed = tolerance_for([str(self._dtype).removeprefix("torch.")])
        status = "passed" if layer_errors[worst] <= allowed else "failed"
        return {
            "whole": found,
            "layers": {"count": len(layer_errors), "worst": worst, "error": layer_errors[worst], "status": status},
        }


def _watch(errors: dict[str, float], name: str, layer: Any, inputs: tuple[Tensor], y: Tensor) -> None:
    """Once the layer's upstream gradient is known, it runs again on its own, beside PyTorch in float64."""

    def results(function: Callable[..., Tensor], d_y: Tensor) -> list[Tensor]:
        given = [each for each in (inputs[0], layer.weight, layer.bias) if each is not None]
        tensors = [each.detach().to(d_y.dtype).requires_grad_(each.requires_grad) for each in given]
        with torch.enable_grad():
            out = function(*tensors, **layer.params)
        return [out.detach(), *torch.autograd.grad(out, [each for each in tensors if each.requires_grad], d_y)]

    def check(d_y: Tensor) -> None:
        errors[name] = max(map(relative_error, results(layer.op, d_y), results(getattr(F, layer.name), d_y.double())))

    y.register_hook(check)  # type: ignore[no-untyped-call]


def judge(exact: Results, theirs: Results, ours: Results) -> dict[str, Any]:
    """By each tensor's distance from float64, which has a meaning for a gradient that is exactly zero too."""

    def distances(found: Results) -> dict[str, float]:
        return {name: float((found[name].double() - exact[name]).norm().nan_to_num(math.inf)) for name in exact}

    def relative(distance: Mapping[str, float]) -> dict[str, float]:
        parts = {"logits": ["logits"], "gradients": [name for name in exact if name != "logits"]}
        return {
            part: math.hypot(*(distance[name] for name in names)) / math.hypot(*(size[name] for name in names))
            for part, names in parts.items()
        }

    kind, size = torch.finfo(theirs["logits"].dtype), {name: float(each.norm()) for name, each in exact.items()}
    usual, found = distances(theirs), distances(ours)
    ratios = {name: found[name] / max(usual[name], kind.eps / 2 * size[name], kind.tiny) for name in exact}
    worst = max(ratios, key=ratios.__getitem__)
    can_fail = MULTIPLE * max(relative(usual).values()) < 1  # or else zeros would pass
    status = "failed" if not ratios[worst] <= MULTIPLE else "passed" if can_fail else "inconclusive"
    return {
        "pytorch": relative(usual),
        "ours": relative(found),
        "worst": worst,
        "ratio": ratios[worst],
        "status": status,
    }


@functools.cache
def _pair(api: WorkerApi, *arguments: Any) -> Pair:
    return Pair(api.open_card(), *arguments)


def ask(api: WorkerApi, arguments: tuple[Any, ...], question: Callable[..., Any], *more: Any) -> Any:
    """Calls `question` on this worker's pair for those arguments."""
    return question(_pair(api, *arguments), *more)
