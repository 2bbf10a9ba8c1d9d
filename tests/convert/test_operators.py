"""Operators that order, pool, count or quantize: their specs give PyTorch's values and gradients."""

import math

import pytest
import yaml

import codegen

torch = pytest.importorskip("torch")

import torch.nn.functional as F  # noqa: E402
from torch import randint, randn  # noqa: E402

from codegen.convert.comparing import differences  # noqa: E402
from codegen.convert.tracing import Example, tensors_in  # noqa: E402


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_agrees(function, example, other, **options):
    """The spec comes from one list of inputs, and must serve the other too."""
    op = codegen.loads(codegen.from_torch(function, *example), **options)
    assert differences(op, Example(function, example, {})) == []
    assert differences(op, Example(function, other, {})) == []


ORDERS = {
    "largest": lambda x: x.topk(3),
    "smallest": lambda x: x.topk(2, dim=0, largest=False),
    "best": lambda x: x.topk(1),
    "best_half": lambda x: x.topk(x.size(1) // 2),
    "sort": lambda x: x.sort(0, descending=True),
    "ranks": lambda x: x.argsort().argsort(),
    "kthvalue": lambda x: x.kthvalue(2, keepdim=True),
    "median": lambda x: x.median(1),
    "nanmedian": lambda x: x.nanmedian(1),
    "median_of_all": lambda x: x.median(),
    "nanmedian_of_all": lambda x: x.nanmedian(),
    "quantile": lambda x: x.quantile(0.3, 1),
    "one_element": lambda x: (x[0, 0].sort(), x[:, :1].topk(1), x[0, 0].median(0)),
    "beside_a_padded_read": lambda x: x.topk(3).values + F.pad(x[:, :2] * x[:, 1:3], (0, 1)),
}


@pytest.mark.parametrize("name", ORDERS)
def test_an_order_agrees_at_other_sizes_and_with_ties_and_nan(name):
    function, tied = ORDERS[name], randint(4, (5, 40)).float()
    op = codegen.loads(codegen.from_torch(function, x := randn(4, 6)))
    results = [[each for _, each in tensors_in(run(x))] for run in (op, function)]
    torch.testing.assert_close(*results)  # `differences` has PyTorch take a stable order, and this does not
    assert differences(op, Example(function, [tied], {})) == []
    tied[1, 3] = tied[1, 9] = math.nan
    assert differences(op, Example(function, [tied], {})) == []


def test_integers_and_bools_have_an_order():
    def function(x):
        return x.topk(2), (x > 1).sort(stable=True), x.median(), x.nanmedian(1), x.cummax(1), (x > 0).cummin(1)

    assert_agrees(function, [randint(4, (3, 7))], [randint(4, (2, 9))])


def test_of_equal_elements_the_first_is_taken_first():
    def function(x):
        return x.topk(3, sorted=False).indices, x.topk(3, largest=False).indices

    op = codegen.loads(codegen.from_torch(function, x := torch.tensor([1.0, 2, 1, 3, 2, 2, 0])))
    assert [each.tolist() for each in op(x)] == [[3, 1, 4], [6, 0, 2]]
    assert differences(op, Example(function, [x], {})) == []


@pytest.mark.parametrize("function", [lambda x: x.topk(2), lambda x: x.kthvalue(4)], ids=["topk", "kthvalue"])
def test_a_row_that_is_too_short_is_refused(function):
    op = codegen.loads(codegen.from_torch(function, randn(3, 5)))
    with pytest.raises(codegen.CallError):
        op(randn(3, 1))


def router(logits):
    best, expert = logits.topk(2)
    return torch.zeros_like(logits).scatter(1, expert, best.softmax(-1)), expert


def top_p(logits):
    ranked, order = logits.sort(descending=True)
    shares = ranked.softmax(-1)
    dropped = shares.cumsum(-1) - shares > 0.8
    return logits.masked_fill(dropped.scatter(1, order, dropped), -math.inf)


@pytest.mark.parametrize(
    "target", ["numpy", *(pytest.param(t, marks=pytest.mark.campaign) for t in ("triton", "cuda"))]
)
@pytest.mark.parametrize("function", [router, top_p])
def test_a_write_along_an_order_agrees(function, target):
    assert_agrees(function, [randn(3, 6)], [randn(5, 11)], target=target, emulate=True)


def test_a_write_along_an_order_does_not_look_for_the_last_of_several():
    assert "writer" not in yaml.safe_load(codegen.from_torch(router, randn(3, 6)))["forward"]


@pytest.mark.parametrize(
    "function",
    [lambda x: x.scatter(0, x.argsort(1), 2 * x), lambda x: x.scatter(1, x.argsort(1)[:, :1].expand_as(x), 2 * x)],
    ids=["across", "repeated"],
)
def test_other_writes_at_an_orders_positions_may_meet(function):
    assert_agrees(function, [randn(4, 4)], [randn(6, 6)])


def test_nearest_neighbours_take_any_number_of_points():
    def function(queries, points):
        return torch.cdist(queries, points).topk(2, largest=False)

    assert_agrees(function, [randn(3, 4), randn(5, 4)], [randn(30, 2), randn(40, 2)])


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("options", [{}, {"padding_idx": -2}, {"include_last_offset": True}], ids=str)
def test_bags_of_any_length(mode, options):
    def function(ids, table, offsets):
        return F.embedding_bag(ids, table, offsets, mode=mode, **options)

    example = [randint(4, (9,)), randn(4, 5), torch.tensor([0, 2, 2, 6, 9])]
    assert_agrees(function, example, [randint(3, (12,)), randn(3, 2), torch.tensor([0, 7, 12])])


def test_bags_of_one_length_are_a_plain_sum():
    def function(ids, table, weight):
        return F.embedding_bag(ids, table, mode="sum", per_sample_weights=weight)

    example = [randint(7, (4, 3)), randn(7, 5), randn(4, 3)]
    assert_agrees(function, example, [randint(3, (1, 6)), randn(3, 2), randn(1, 6)])
    assert "range" not in codegen.from_torch(function, *example)


@pytest.mark.parametrize("ends", [(-1, 1), (0, 0)], ids=["given", "of_the_data"])
@pytest.mark.parametrize("other", [[-1.0, 1, 0, 0.5, 3, -7], [0.25, 0.25]], ids=["edges", "equal"])
def test_a_histogram(ends, other):
    assert_agrees(lambda x: torch.histc(x, 4, *ends), [randn(20)], [torch.tensor(other)])


def test_a_histograms_end_may_be_a_param_that_stays_above_the_other():
    op = codegen.loads(codegen.from_torch(lambda x, top: torch.histc(x, 4, 0, top), x := randn(20), top=2.0))
    assert torch.equal(op(x, top=1.0), torch.histc(x, 4, 0, 1))
    with pytest.raises(codegen.CallError, match="top > 0"):
        op(x, top=0.0)


def test_a_masked_scatter_takes_its_source_in_order():
    def inputs(b, t, d):
        return [randn(b, t, d), randn(b, t, 1) > 0, randn(b * t + 1, d)]

    assert_agrees(lambda x, mask, source: x.masked_scatter(mask, source), inputs(2, 5, 3), inputs(3, 4, 2))


def test_take_counts_in_row_major_order():
    assert_agrees(torch.take, [randn(3, 4), randint(-12, 12, (2, 5))], [randn(2, 7), randint(-14, 14, (4, 3))])


def test_membership_in_a_list_of_any_length():
    def function(x, listed):
        return torch.isin(x, listed), torch.isin(x, 3, invert=True)

    assert_agrees(function, [randint(9, (3, 4)), randint(9, (2,))], [randint(99, (2, 5)), randint(99, (60,))])


@pytest.mark.parametrize(
    "function",
    [
        lambda x, scale, zero: torch.fake_quantize_per_tensor_affine(x, 0.1, 2, -8, 7),
        lambda x, scale, zero: torch.fake_quantize_per_tensor_affine(x, scale[0], zero[0], -8, 7),
        lambda x, scale, zero: torch.fake_quantize_per_channel_affine(x, scale, zero, 0, -8, 7),
    ],
    ids=["numbers", "tensors", "channels"],
)
def test_fake_quantizing_passes_the_gradient_of_what_is_in_range(function):
    def inputs(channels, width):
        return [randn(channels, width), 0.05 + torch.rand(channels) / 10, randint(3, (channels,), dtype=torch.int32)]

    assert_agrees(function, inputs(3, 8), inputs(5, 9))


def test_a_product_of_bytes_does_not_wrap_round():
    def inputs(*shapes):
        return [randint(-128, 128, shape, dtype=torch.int8) for shape in shapes]

    assert_agrees(torch._int_mm, inputs((32, 8), (8, 16)), inputs((24, 16), (16, 8)))


def test_a_constant_may_be_nan():
    assert_agrees(lambda x: torch.where(x > 0, x, torch.tensor(math.nan)), [randn(5)], [randn(7)])
