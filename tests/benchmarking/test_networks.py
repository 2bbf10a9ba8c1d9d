"""The check of whole networks, on a tiny one, emulated."""

import pytest
from stand_ins import cpu_card

from benchmarks.layers import Kernels

torch = pytest.importorskip("torch", reason="the networks are PyTorch's")
nn = torch.nn


def tiny():
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, 2, 1, bias=False), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)),
        *(nn.Flatten(), nn.Dropout(), nn.ReLU6(inplace=True), nn.Linear(32, 5)),
    )


def pair_in(dtype):
    from benchmarks.swapping import Pair

    return Pair(cpu_card(), "test_networks:tiny", dtype, (4, 3, 8, 8), Kernels("cuda", False))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_swapped_network_passes_with_the_kernels_that_were_planned_ahead(dtype, monkeypatch):
    from benchmarks import layers
    from codegen.runtime.passes import Staged

    pair, loaded, load = pair_in(dtype), set(), Staged.load
    monkeypatch.setattr(
        Staged, "load", lambda s, *rest: loaded.update(c.source.text for c in s.calls) or load(s, *rest)
    )
    found = pair.compare()
    assert (found["whole"]["status"], found["layers"]["status"], found["layers"]["count"]) == ("passed", "passed", 2)
    planned = [layers.plan(each, s, Kernels("cuda", False), "") for each in pair.layers for s in layers.STAGES]
    assert loaded == {call.source.text for staged in planned for call in staged.calls}


def test_a_slightly_wrong_gradient_fails_both_checks(monkeypatch):
    from benchmarks import layers

    def load(op, kernels, emulate):
        function = getattr(nn.functional, op)
        return lambda x, weight, *bias, **params: function(
            x, weight + (weight - weight.detach()) / 1e3, *bias, **params
        )

    monkeypatch.setattr(layers, "load", load)
    found = pair_in("float32").compare()
    assert (found["whole"]["status"], found["layers"]["status"]) == ("failed", "failed")


def test_a_comparison_that_zeros_would_pass_is_inconclusive():
    from benchmarks.swapping import judge

    exact = {"logits": torch.ones(4).double(), "weight": torch.ones(4).double()}
    noisy = {name: 1.5 * each.float() for name, each in exact.items()}
    assert judge(exact, noisy, noisy)["status"] == "inconclusive"
    assert judge(exact, noisy, {**noisy, "weight": torch.full([4], torch.nan)})["status"] == "failed"
