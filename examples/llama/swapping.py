"""Gives the modules of one model new forwards. The library's classes, and so other models, stay as they are."""

import functools
from collections.abc import Callable, Collection, Iterator
from typing import Any

SWAPS = ("norm", "rope", "gate", "projections", "attention", "loss")
DEFAULT = ("norm", "rope", "gate", "loss")
OLDEST = (5, 17)  # of transformers


def swap(model: Any, **switches: bool) -> Any:
    """Changes a `LlamaForCausalLM` in place, and returns it. A keyword turns one of `SWAPS` on or off."""
    import transformers

    if unknown := [name for name in switches if name not in SWAPS]:
        raise TypeError(f"{unknown[0]} is not one of the swaps {', '.join(SWAPS)}")
    major, minor = map(int, transformers.__version__.split(".")[:2])
    if major != OLDEST[0] or minor < OLDEST[1]:
        raise RuntimeError(f"the swap needs transformers>={OLDEST[0]}.{OLDEST[1]},<6, not {transformers.__version__}")
    if type(model) is not transformers.LlamaForCausalLM:
        raise TypeError(f"the swap takes a LlamaForCausalLM, not a {type(model).__name__}")
    swaps = tuple(name for name in SWAPS if switches.get(name, name in DEFAULT))
    if "attention" in swaps and (backend := model.config._attn_implementation) != "sdpa":
        raise ValueError(f'attention=True needs attn_implementation="sdpa", not "{backend}"')

    changes = list(_changes(model, swaps))
    names = {module: name or "the model" for name, module in model.named_modules()}
    for module, kind, _ in changes:
        if type(module) is not kind or "forward" in vars(module):
            raise ValueError(f"{names[module]} is no plain {kind.__name__}: it has been swapped or wrapped already")
    for module, _, forward in changes:
        module.forward = forward
    return model


def _changes(model: Any, swaps: Collection[str]) -> Iterator[tuple[Any, type, Callable[..., Any]]]:
    """Each module that changes, the class that it must have, and its forward. Unlike a closure, a partial is copied."""
    from transformers.models.llama import modeling_llama as llama

    from examples.llama import forwards

    def change(module: Any, kind: type, forward: Any, *more: object) -> tuple[Any, type, Callable[..., Any]]:
        return module, kind, functools.partial(forward, module, *more)

    if "loss" in swaps:
        yield change(model, llama.LlamaForCausalLM, forwards.language_model)
    if "norm" in swaps:
        yield change(model.model.norm, llama.LlamaRMSNorm, forwards.norm)
    for layer in model.model.layers:
        if "norm" in swaps:
            yield change(layer, llama.LlamaDecoderLayer, forwards.layer)
            yield change(layer.input_layernorm, llama.LlamaRMSNorm, forwards.norm)
        if "rope" in swaps or "attention" in swaps:
            yield change(layer.self_attn, llama.LlamaAttention, forwards.attention, swaps)
        if "gate" in swaps or "projections" in swaps:
            yield change(layer.mlp, llama.LlamaMLP, forwards.mlp, swaps)
