"""A tiny Llama with generated ops against the library's own, in its loss and every gradient."""

import copy
import pickle

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers", "5.17", reason="needs transformers, which `make campaign` installs")

from examples.llama import DEFAULT, SWAPS, ops, swap  # noqa: E402

SIZES = {"vocab_size": 37, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
IDS = torch.randint(37, (2, 7), generator=torch.Generator().manual_seed(0))
LABELS = IDS.index_fill(1, torch.tensor(3), -100)
PADDED = torch.tensor([[0, 0, 1, 1, 1, 1, 1], [1, 1, 1, 1, 1, 1, 0]])
OPS = {
    "norm": {"rms_norm", "add_rms_norm"},
    "rope": {"rotate"},
    "gate": {"silu_gate"},
    "projections": {"gated_projections"},
    "attention": {"attention"},
    "loss": {"linear_cross_entropy"},
}
USED = set().union(*(OPS[name] for name in DEFAULT))
EVERY = dict.fromkeys(SWAPS, True)


def llama(**changes):
    torch.manual_seed(0)
    settings = SIZES | HEADS | {"initializer_range": 0.3, "rms_norm_eps": 0.01, "tie_word_embeddings": True}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**settings | changes))
    for weight in model.parameters():
        if weight.ndim == 1:
            torch.nn.init.uniform_(weight, 0.5, 1.5)
    return model


@pytest.fixture
def called(monkeypatch):
    """The names of the ops that have run."""
    names = set()
    for name in set().union(*OPS.values()):
        op = getattr(ops, name)
        monkeypatch.setattr(ops, name, lambda *a, name=name, op=op, **k: names.add(name) or op(*a, **k))
    return names


def step(model, **call):
    torch.manual_seed(1)
    loss = model(IDS, **{"labels": LABELS} | call)[0]
    loss.backward()
    return {"loss": loss.detach()} | {name: weight.grad for name, weight in model.named_parameters()}


def assert_same(found, expected, tolerance=1e-4):
    assert found.keys() == expected.keys()
    for name, each in expected.items():
        assert found[name].dtype == each.dtype, name
        assert (found[name] - each).norm() <= tolerance * each.norm(), name


@pytest.mark.campaign
@pytest.mark.parametrize("name", SWAPS)
def test_one_swap_runs_its_ops_alone_and_agrees(name, called):
    assert_same(step(swap(llama(), **{each: each == name for each in SWAPS})), step(llama()))
    assert called == OPS[name]


def test_the_default_swaps_agree(called):
    assert_same(step(swap(llama())), step(llama()))
    assert called == USED


CALLS = {
    "plain": ({}, True),
    "mask of ones": ({"attention_mask": torch.ones_like(IDS)}, True),
    "padding": ({"attention_mask": PADDED}, False),
    "packed": ({"position_ids": torch.tensor([[0, 1, 2, 0, 1, 2, 3]]), "use_cache": False}, False),
    "positions of each row": ({"position_ids": torch.arange(14).view(2, 7)}, True),
    "both directions": ({"is_causal": False}, False),
    "counted": ({"num_items_in_batch": torch.tensor(25)}, True),
    "counted by an int": ({"num_items_in_batch": 25}, True),
    "shifted": ({"shift_labels": LABELS}, True),
    "another ignored label": ({"labels": IDS, "ignore_index": int(IDS[0, 2])}, True),
    "tuple": ({"return_dict": False}, True),
}


@pytest.mark.campaign
@pytest.mark.parametrize(("call", "is_our_attention"), CALLS.values(), ids=CALLS)
def test_a_call_agrees(call, is_our_attention, called):
    assert_same(step(swap(llama(), **EVERY), **call), step(llama(), **call))
    assert ("attention" in called, "linear_cross_entropy" in called) == (is_our_attention, True)


CONFIGS = [
    {"mlp_bias": True, "attention_bias": True, "tie_word_embeddings": False},
    {"hidden_act": "gelu"},
    {"attention_dropout": 0.3},
    {"is_causal": False},
    {"rope_parameters": {"rope_type": "yarn", "factor": 4.0, "rope_theta": 100.0}},
]


@pytest.mark.campaign
@pytest.mark.parametrize("changes", CONFIGS, ids=lambda changes: next(iter(changes)))
def test_a_config_agrees(changes):
    assert_same(step(swap(llama(**changes), **EVERY)), step(llama(**changes)))


def doubled(model):
    layer = model.model.layers[0]
    for module in (model.lm_head, layer.post_attention_layernorm, layer.mlp.up_proj, model.model.layers[1].mlp.act_fn):
        module.register_forward_hook(lambda module, inputs, output: 2 * output)


def own_loss(model):
    model.loss_function = lambda logits, **_: logits.square().mean()


def checkpointed(model):
    model.gradient_checkpointing_enable()


def plain_attention(model):
    model.set_attn_implementation("eager")


@pytest.mark.campaign
@pytest.mark.parametrize("change", [doubled, own_loss, checkpointed, plain_attention])
def test_a_change_after_the_swap_takes_effect(change):
    ours, theirs = swap(llama(), **EVERY), llama()
    change(ours)
    change(theirs)
    assert_same(step(ours), step(theirs))


@pytest.mark.campaign
@pytest.mark.parametrize("autocast", [False, True])
def test_bfloat16_is_as_near_to_float32_as_the_librarys(autocast):
    def error(model):
        with torch.autocast("cpu", enabled=autocast):
            found = step(model if autocast else model.bfloat16())
        assert found["loss"].dtype == torch.float32
        return max((found[name] - each).norm() / each.norm() for name, each in exact.items())

    exact = step(llama())
    limit = 1.5 * error(llama())
    assert error(swap(llama())) <= limit and error(swap(llama(), **EVERY)) <= limit


def test_logits_come_without_labels_and_in_evaluation():
    ours, theirs = swap(llama(), **EVERY), llama()
    assert ours(IDS, labels=IDS).logits is None
    torch.testing.assert_close(ours(IDS).logits, theirs(IDS).logits)
    torch.testing.assert_close(ours.eval()(IDS, labels=IDS).logits, theirs(IDS).logits)


@pytest.mark.campaign
@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("mask", [torch.ones_like(IDS), PADDED.sort().values], ids=["full", "padded"])
def test_generation_agrees(cache, mask):
    def logits(model):
        options = {"max_new_tokens": 3, "cache_implementation": cache, "pad_token_id": 0, "output_logits": True}
        return model.eval().generate(IDS, attention_mask=mask, return_dict_in_generate=True, **options).logits

    torch.testing.assert_close(logits(swap(llama(), **EVERY)), logits(llama()))


@pytest.mark.campaign
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_uses_its_own_weights(duplicate, called):
    assert_same(step(duplicate(swap(llama()))), step(llama()))
    assert called == USED


def test_rotation_keeps_only_its_tables():
    x, table, saved = torch.randn(2, 4, 7, 8, requires_grad=True), torch.randn(1, 7, 8), []
    with torch.autograd.graph.saved_tensors_hooks(lambda each: saved.append(each.shape), lambda _: None):
        ops.rotate(x, table, table)
    assert saved == [(2, 7, 8)] * 2


def test_rotation_has_second_derivatives():
    x, cos, sin = (torch.randn(*shape, 2, 4, dtype=torch.float64) for shape in [(2, 1), (1,), (1,)])
    assert torch.autograd.gradgradcheck(lambda x: ops.rotate(x, cos, sin) ** 2, x.requires_grad_(), fast_mode=True)


def test_refusals_leave_the_model_as_it_was(called):
    model = llama(attn_implementation="eager")
    with pytest.raises(TypeError, match="swiglu is not one of the swaps"):
        swap(model, swiglu=True)
    with pytest.raises(TypeError, match="not a LlamaModel"):
        swap(model.model)
    with pytest.raises(ValueError, match='needs attn_implementation="sdpa"'):
        swap(model, attention=True)
    last = model.model.layers[1].mlp
    last.forward = last.forward
    with pytest.raises(ValueError, match=r"model\.layers\.1\.mlp is no plain LlamaMLP"):
        swap(model, attention=False, gate=True)
    step(model)
    assert not called
