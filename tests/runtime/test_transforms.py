"""Higher derivatives, forward mode and `torch.func` for loaded ops."""

import functools
import math
from dataclasses import replace

import pytest
from example_specs import TEXTS, write_spec
from running import spec_of

import codegen
from codegen.autodiff.tangent import tangent
from codegen.host.call import bind
from codegen.host.views import View
from codegen.host.workloads import bind_workload
from codegen.ir.spec import Workload
from codegen.runtime.passes import pass_of

torch = pytest.importorskip("torch")

from torch.autograd import forward_ad  # noqa: E402
from torch.func import grad, hessian, jacfwd, jacrev, jvp, vmap  # noqa: E402
from torch.testing import assert_close  # noqa: E402
from transformed import Sample, check_batches, check_derivatives, check_tangents  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # PyTorch's forward mode uses `torch.jit.script`

ON_GPU = [pytest.param(target, marks=pytest.mark.gpu) for target in ("cuda", "triton")]


@pytest.fixture(params=["numpy", *ON_GPU])
def target(request):
    return request.param


@pytest.fixture
def randn(target):
    torch.manual_seed(0)
    return functools.partial(torch.randn, dtype=torch.float64, device="cpu" if target == "numpy" else "cuda")


@pytest.fixture
def of_vector(tmp_path, target):
    def load(forward, backward="[x]", more="", name="sample"):
        spec = spec_of(tmp_path, "x: float[N]", "y: float[N]", forward, f"{more}backward: {backward}\n", name)
        return codegen.load(spec, target)

    return load


def second_derivatives(function, x):
    """In each of the four orders of the two modes, and by autograd alone."""
    found = [outer(inner(function))(x) for outer in (jacrev, jacfwd) for inner in (jacrev, jacfwd)]
    jacobian = torch.autograd.functional.jacobian
    return [*found, jacobian(lambda x: jacobian(function, x, create_graph=True), x)]


def assert_same_derivatives(op, peer, x):
    assert_close(jacfwd(op)(x), jacrev(peer)(x))
    assert_close(second_derivatives(op, x), [jacrev(jacrev(peer))(x)] * 5)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [("moments", {"B": (2, 1), "D": 3}), ("lookup", {"V": 4, "D": 2, "N": 3}), ("yolo_bce", {"C": 2, "N": 3})],
)
def test_derivatives_agree_with_differences_and_batches_with_a_loop(name, sizes, tmp_path, target, randn):
    op = codegen.load(write_spec(tmp_path, name) if name in TEXTS else name, target)
    sample = Sample(op, bind_workload(op.spec, Workload("small", sizes, dtype="float64")), randn(()).device)
    check_derivatives(sample)
    check_tangents(sample)
    check_batches(sample)


def test_detach_holds_at_every_order(of_vector, randn):
    op = of_vector("y[n] = x[n] ** 2 * detach(sin(x[n]))")
    assert_same_derivatives(op, lambda x: x**2 * x.sin().detach(), randn(3))


def test_a_gradient_that_is_zero_on_the_way_keeps_its_slope(of_vector, randn):
    op = of_vector("t[n] = exp(x[n])\ny[n] = t[n] * x[n - 1] if n > 0 else 0")
    x = randn(3) * randn(()).new_tensor([0, 1, 0])
    assert_same_derivatives(op, lambda x: torch.cat([x[:1] * 0, x[1:].exp() * x[:-1]]), x)


def test_a_product_has_its_second_derivatives_at_zeros(of_vector, randn):
    op = of_vector("y[n] = prod(x[k] for k in N)")
    x = randn(3) * randn(()).new_tensor([0, 0, 1])
    assert_same_derivatives(op, lambda x: (x[0] * x[1] * x[2]).expand(3), x)


def test_third_derivatives_in_mixed_modes(of_vector, randn):
    op, x = of_vector("y[n] = sin(x[n]) * sum(x[k] ** 2 for k in N)"), randn(2)
    expected = jacrev(jacrev(jacrev(lambda x: x.sin() * x.square().sum())))(x)
    assert_close(jacfwd(jacfwd(jacrev(op)))(x), expected)
    assert_close(jacrev(jacfwd(jacrev(op)))(x), expected)


class Written(torch.autograd.Function):
    """Its backward is the gradient of no function, so its second derivatives are not symmetric."""

    generate_vmap_rule = True
    forward = staticmethod(lambda x: x.round())

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx, g):
        (x,) = ctx.saved_tensors
        return g * x.flip(0).sin() + (g * x).mean() * x.detach()


WRITTEN = "|\n  d_x[n] = d_y[n] * sin(x[N - 1 - n]) + mean(d_y[k] * x[k] for k in N) * detach(x[n])"


@pytest.mark.parametrize("called", [False, True])
def test_a_written_backward_is_the_gradient_in_every_mode(of_vector, randn, called):
    op, peer, x = of_vector("y[n] = round(x[n])", WRITTEN, name="inner"), Written.apply, randn(3)
    if called:
        op = of_vector("s[n] = x[n] ** 3\nt = inner(s)\ny[n] = exp(t[n] * x[n])", more="use: [inner]\n")
        peer = lambda x: (Written.apply(x**3) * x).exp()  # noqa: E731
    assert_same_derivatives(op, peer, x)


def test_a_written_backward_that_is_not_linear_has_only_first_gradients(of_vector, randn):
    op, x = of_vector("y[n] = x[n]", "|\n  d_x[n] = clamp(d_y[n], -1, 1)"), randn(2, 3)
    assert_close(vmap(grad(lambda x: (op(x) * 5).sum()))(x), torch.ones_like(x))
    with pytest.raises(codegen.CallError, match="nonlinear"):
        jvp(op, (x[0],), (x[1],))


def test_a_shared_weight_gets_the_sum_of_a_batch(target, randn):
    op, x, weight = codegen.load("linear", target), randn(3, 2, 4), randn(5, 4, requires_grad=True)
    found = vmap(vmap(lambda x: op(x, weight, activation="sigmoid")), 1, 1)(x)
    assert_close(*(torch.autograd.grad(y.square().sum(), weight) for y in (found, (x @ weight.T).sigmoid())))


def test_an_ordinary_graph_takes_batches_and_tangents_in_its_backward(of_vector, randn):
    x, rows = randn(3, requires_grad=True), randn(2, 3)
    y = of_vector("y[n] = sin(x[n])")(x)

    def pull(g):
        return torch.autograd.grad(y, x, g, retain_graph=True)[0]

    assert_close(vmap(pull)(rows), rows * x.cos())
    with forward_ad.dual_level():
        assert_close(forward_ad.unpack_dual(pull(forward_ad.make_dual(*rows))).tangent, rows[1] * x.cos())


def test_a_tangent_needs_no_graph(of_vector, randn):
    op, (x, t) = of_vector("y[n] = sin(x[n])"), randn(2, 3)
    with torch.no_grad(), forward_ad.dual_level():
        assert_close(forward_ad.unpack_dual(op(forward_ad.make_dual(x, t))).tangent, t * x.cos())
        assert forward_ad.unpack_dual(op(x)).tangent is None


def test_a_loss_under_autocast_has_a_float32_tangent(target, randn):
    op, (x, t, label) = codegen.load("mse_loss", target), randn(3, 5).bfloat16()
    with torch.autocast(x.device.type, torch.bfloat16):
        found = jvp(lambda x: op(x, label), (x,), (t,))
    assert_close(found, jvp(lambda x: (x - label).square().mean(), (x.float(),), (t.float(),)))


def test_a_param_may_be_a_tensor_that_no_transform_reaches(tmp_path, target, randn):
    op, x, gain = codegen.load(write_spec(tmp_path, "gated"), target), randn(1, 2), randn(())
    found = hessian(lambda x: op(x, gain=gain).square().sum())(x)
    assert_close(found, (2 * gain**2).expand(1, 2, 1, 2))
    with pytest.raises(codegen.CallError, match="gain is a param"):
        jvp(lambda gain: op(x, gain=gain), (gain,), (gain,))
    with pytest.raises(codegen.CallError, match="gain is a param"):
        vmap(lambda gain: op(x, gain=gain))(randn(2))


def test_an_input_without_a_gradient_is_refused_rather_than_skipped(target, randn):
    op, (x, label) = codegen.load("soft_margin_loss", target), randn(2, 3)
    for transform in (jacfwd, jacrev):
        with pytest.raises(RuntimeError, match="target requires a gradient or has a tangent"):
            transform(lambda label: op(x, label))(label)
        with pytest.raises(RuntimeError, match="target requires a gradient or has a tangent"):
            transform(lambda label: grad(op)(x, label))(label)


def test_an_op_in_place_has_only_first_gradients(tmp_path, target, randn):
    op, x = codegen.load(write_spec(tmp_path, "accumulate"), target), randn(3, requires_grad=True)
    (gradient,) = torch.autograd.grad(op(randn(3), x).y.square().sum(), x, create_graph=True)
    for refused in (gradient.sum().backward, lambda: vmap(op)(randn(2, 3), randn(2, 3))):
        with pytest.raises(codegen.CallError, match="accumulate overwrites total"):
            refused()


def test_a_traced_call_refuses_a_transform(of_vector, randn):
    from torch.fx.experimental.proxy_tensor import make_fx

    op = of_vector("y[n] = sin(x[n])")
    with pytest.raises(RuntimeError, match="only first gradients"):
        make_fx(lambda x: jvp(op, (x,), (x,)))(randn(3))


def plain_attention(q, k, v):
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    sees = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool, device=q.device).tril(k.shape[2] - q.shape[2])
    return (q @ k.mT * q.shape[3] ** -0.5).masked_fill(~sees, -torch.inf).softmax(-1) @ v


def penalty_gradients(attend, *inputs):
    inputs = [each.detach().requires_grad_() for each in inputs]
    gradients = torch.autograd.grad(attend(*inputs).sin().sum(), inputs, create_graph=True)
    return torch.autograd.grad(sum(each.square().sum() for each in gradients), inputs)


@pytest.mark.parametrize(
    ("target", "device", "dtype"),
    [
        ("numpy", "cpu", torch.float64),
        *(pytest.param(target, "cpu", torch.float32, marks=pytest.mark.campaign) for target in ("cuda", "triton")),
        *(
            pytest.param(target, "cuda", dtype, marks=pytest.mark.gpu)
            for target in ("cuda", "triton")
            for dtype in (torch.float32, torch.bfloat16)
        ),
    ],
)
def test_a_gradient_penalty_through_attention(target, device, dtype):
    op = codegen.load("attention", target, emulate=target != "numpy" and device == "cpu")
    torch.manual_seed(0)
    queries, keys = (19, 21) if device == "cpu" else (200, 333)
    inputs = [torch.randn(1, *shape, 16).to(device, dtype) for shape in ((2, queries), (1, keys), (1, keys))]
    found = penalty_gradients(functools.partial(op, causal=True), *inputs)
    expected = penalty_gradients(plain_attention, *(each.double() for each in inputs))
    for mine, theirs in zip(found, expected, strict=True):
        assert (mine - theirs).norm() <= {torch.float64: 1e-12, torch.float32: 1e-5}.get(dtype, 3e-2) * theirs.norm()


def test_the_derivatives_of_attention_store_no_pairs():
    spec, length = codegen.load("attention").spec, 16384
    op = tangent(spec.op({"causal": True}), ("q", "k", "v")).op
    view = View((1, 1, length, 64), (length * 64, length * 64, 64, 1), "bfloat16")
    views = {tensor.name: view for tensor in op.inputs if tensor.default is None}
    call = bind(replace(spec, choices={}, op=lambda choices: op), views)
    for stage in ("forward", "training", "backward"):
        found = pass_of(call, stage)
        stored = found.staged(found.program("triton")).views.values()
        assert sum(math.prod(each.shape) for each in stored) < length * length / 8
