"""What a worker does. It serves one contender, since Liger changes the library for the whole process."""

import contextlib
import functools
import gc
import importlib.metadata
import statistics
from typing import Any

import torch
import transformers
from torch import Tensor

from benchmarks.cells import versions
from benchmarks.llama.contenders import OURS, Shape
from benchmarks.suites import Cell, kernel_times
from codegen.tuner.card import Card
from examples.llama import swap

TIMED_STEPS = 7
SAMPLE = 4096  # elements of each gradient that are compared
WORDS, SUCCESSORS = 512, 4  # of the made-up language
RATE, WARM_UP = 2e-4, 10


def build(card: Card, name: str, shape: Shape, **switches: bool) -> Any:
    """Every contender gets the same weights."""
    if name == "liger":
        from liger_kernel.transformers import apply_liger_kernel_to_llama

        apply_liger_kernel_to_llama()
    config = transformers.LlamaConfig(
        num_hidden_layers=shape.layers,
        hidden_size=shape.width,
        num_attention_heads=shape.heads,
        num_key_value_heads=shape.key_heads,
        intermediate_size=shape.hidden,
        vocab_size=shape.vocabulary,
        max_position_embeddings=shape.length,
        tie_word_embeddings=True,
        use_cache=False,
    )
    torch.manual_seed(0)
    with torch.device(card.device):
        model = transformers.AutoModelForCausalLM.from_config(
            config, dtype=torch.bfloat16, attn_implementation="eager" if name == "noise" else "sdpa"
        ).train()
    if name == "compile":
        return torch.compile(model, dynamic=False)
    return swap(model, **OURS[name] | switches) if name in OURS else model


def batches(card: Card, shape: Shape, count: int) -> Tensor:
    """Text in which each word is followed by one of a few, so that the loss can fall to log(SUCCESSORS)."""
    random = torch.Generator().manual_seed(0)
    words = torch.randperm(shape.vocabulary, generator=random)[:WORDS]
    successors = torch.randint(len(words), (len(words), SUCCESSORS), generator=random)
    text = [torch.randint(len(words), (count, shape.batch), generator=random)]
    for choice in torch.randint(SUCCESSORS, (shape.length - 1, count, shape.batch), generator=random):
        text.append(successors[text[-1], choice])
    return words[torch.stack(text, -1)].to(card.device)


def step(model: Any, tokens: Tensor) -> Tensor:
    model.zero_grad()
    loss: Tensor = model(input_ids=tokens, labels=tokens).loss
    loss.backward()  # type: ignore[no-untyped-call]
    return loss.detach()


def about(card: Card, name: str, shape: Shape) -> Cell:
    found = versions() | {"transformers": transformers.__version__}
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        found["liger"] = importlib.metadata.version("liger-kernel")
    return {"card": card.name, "versions": found}


def warm(card: Card, name: str, shape: Shape) -> Cell:
    """Compiles by running one layer, since the workers share the card now. Toggles find the loss in the disk cache."""
    switches = {}
    if name != "compile":
        shape = shape._replace(layers=1)
    if name not in ("compile", "liger", "ours", "ours+loss"):
        shape, switches = shape._replace(vocabulary=WORDS), {"loss": False}
    with contextlib.suppress(torch.OutOfMemoryError):
        step(build(card, name, shape, **switches), batches(card, shape, 1)[0])
    return {}


def measure(card: Card, name: str, shape: Shape) -> Cell:
    """A step's time includes the host's share, and its memory the weights and their gradients."""
    model = build(card, name, shape)
    call = functools.partial(step, model, batches(card, shape, 1)[0])
    loss = float(call())
    samples = [_sample(weight.grad) for weight in model.parameters()]
    model.zero_grad()
    peak = card.peak_bytes(call) + sum(weight.nbytes for weight in model.parameters())
    times = [card.once(call) / 1e3 for _ in range(TIMED_STEPS)]
    return {"ms": statistics.median(times), "all_ms": times, "peak_bytes": peak, "loss": loss, "samples": samples}


def _sample(gradient: Tensor) -> Any:
    """The whole norm comes too, since a few rows make up most of an embedding's."""
    picks = torch.randint(gradient.numel(), (SAMPLE,), generator=torch.Generator().manual_seed(0))
    norm = float(torch.linalg.vector_norm(gradient, dtype=torch.float32))
    return norm, gradient.flatten()[picks.to(gradient.device)].float().cpu().numpy()


def profile(card: Card, name: str, shape: Shape) -> Cell:
    return kernel_times(card, functools.partial(step, build(card, name, shape), batches(card, shape, 1)[0]), calls=1)


def train(card: Card, name: str, shape: Shape, count: int) -> Cell:
    model, losses = build(card, name, shape), []
    optimiser = torch.optim.AdamW(model.parameters(), RATE, betas=(0.9, 0.95), fused=True)
    for done, tokens in enumerate(batches(card, shape, count)):
        optimiser.param_groups[0]["lr"] = RATE * min((done + 1) / WARM_UP, 1)
        losses.append(step(model, tokens))
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
    return {"losses": torch.stack(losses).tolist()}


def release(card: Card) -> None:
    gc.collect()  # a swapped module and its forward refer to each other
    card.release()
