"""The promises to PyTorch users. A loaded op and a generated Triton file keep the same ones."""

import copy
import functools
import pickle
import sys

import pytest
from example_specs import TEXTS, write_spec
from running import spec_of

import codegen
from codegen.build.files import render
from codegen.frontend import find_spec, read_spec
from codegen.host.autocast import autocast_inputs
from codegen.runtime.executors import triton_emulator

torch = pytest.importorskip("torch")

ON_GPU = ("triton", "cuda", "file-on-gpu")
IN_A_FILE = ["file", pytest.param("file-on-gpu", marks=pytest.mark.gpu)]


@pytest.fixture(scope="module", params=["numpy", "file", *(pytest.param(way, marks=pytest.mark.gpu) for way in ON_GPU)])
def way(request):
    return request.param


@pytest.fixture(scope="module")
def load(way, tmp_path_factory):
    return loader(way, tmp_path_factory.mktemp("ops"), {})


def loader(way, folder, more_texts):
    texts = TEXTS | more_texts

    @functools.cache
    def load(name):
        spec = read_spec(write_spec(folder, name, texts[name]) if name in texts else find_spec(name))
        if not way.startswith("file"):
            return codegen.load(spec, way)
        file = folder / f"{name}_triton.py"
        file.write_text(render(spec, ["triton"])[f"{name}/{file.name}"], encoding="utf-8")
        module = (triton_emulator.load_file if way == "file" else triton_emulator.import_file)(file)
        sys.modules[module.__name__] = module  # as after an import, which `torch.compile` counts on
        return getattr(module, name)

    return load


@pytest.fixture
def randn(way):
    torch.manual_seed(0)
    return functools.partial(torch.randn, device="cuda" if way in ON_GPU else "cpu")


def assert_same(op, peer, *inputs):
    """Values, and gradients for one upstream gradient."""
    found, expected = op(*inputs), peer(*inputs)
    torch.testing.assert_close(found, expected)
    upstream, leaves = torch.randn_like(expected), [each for each in inputs if each.requires_grad]
    torch.testing.assert_close(*(torch.autograd.grad(each, leaves, upstream) for each in (found, expected)))


def glue_of(op):
    return op._torch_op() if hasattr(op, "spec") else op.__globals__["OP"]


def layer_norm(x, weight=None, bias=None):
    return torch.nn.functional.layer_norm(x, x.shape[-1:], weight, bias)


@pytest.mark.parametrize("columns", [8, 7])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_gradients_with_and_without_optional_inputs(load, randn, columns, dtype):
    x, weight, bias = (
        randn(*shape, dtype=getattr(torch, dtype), requires_grad=True)
        for shape in [(2, 3, columns), (columns,), (columns,)]
    )
    assert_same(load("layer_norm"), layer_norm, x, weight, bias)
    assert_same(load("layer_norm"), layer_norm, x)
    assert_same(load("layer_norm"), layer_norm, x.detach(), weight)
    assert_same(load("layer_norm"), layer_norm, x.transpose(0, 1), weight, bias)


def test_gradcheck(load, randn):
    x = randn(2, 4, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: load("gated")(x, gain=2, second_gain=-3, flip=True), [x])


def test_results_keep_the_order_of_their_input(load, randn):
    x = randn(3, 4).t().requires_grad_()
    y = load("layer_norm")(x)
    assert y.stride() == torch.autograd.grad(y.sum(), x)[0].stride() == x.stride()


def test_several_outputs_are_a_named_tuple_and_an_unused_one_adds_nothing(load, randn):
    x = randn(3, 5, requires_grad=True)
    outputs = load("moments")(x=x)
    assert outputs._fields == ("total", "squares", "best")
    assert torch.equal(outputs.best, x.argmax(1))
    assert_same(lambda x: load("moments")(x).squares, torch.square, x)


def test_empty_tensors(load, randn):
    x, weight = randn(0, 4, requires_grad=True), randn(4, requires_grad=True)
    y = load("layer_norm")(x, weight)
    y.sum().backward()
    assert y.shape == x.grad.shape == (0, 4)
    assert weight.grad.tolist() == [0] * 4


@pytest.mark.parametrize("way", IN_A_FILE, indirect=True)
def test_a_second_derivative_raises_even_beside_other_terms(load, randn):
    x = randn(2, 4, requires_grad=True)
    (gradient,) = torch.autograd.grad(load("layer_norm")(x).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        (gradient.sum() + x.sum()).backward()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("way", IN_A_FILE, indirect=True)
def test_a_tangent_is_refused_rather_than_lost(load, randn):
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError):
        load("layer_norm")(torch.autograd.forward_ad.make_dual(randn(2, 4), randn(2, 4)))


def test_bad_calls_name_their_cause(load, randn):
    op, x = load("layer_norm"), randn(2, 4)
    op(x, eps=1)
    for message, call in {
        "eps must be a number": lambda: op(x, eps=True),
        "D is 4 in x": lambda: op(x, randn(5)),
        "weight is on meta": lambda: op(x, torch.empty(4, device="meta")),
        "weight must be a PyTorch tensor": lambda: op(x, [1.0] * 4),
        "x must be a plain strided tensor": lambda: op(x.to_sparse()),
        "x is complex64": lambda: op(x.to(torch.complex64)),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


def test_an_op_in_place_bumps_versions_and_differentiates_with_the_old_values(load, randn):
    total, x = randn(5), randn(5, requires_grad=True)
    before, version = total.clone(), total._version
    new_total, y = load("accumulate")(total, x)
    assert new_total is total
    assert total._version > version
    torch.testing.assert_close(total, before + x)
    torch.testing.assert_close(torch.autograd.grad((y + total).sum(), x)[0], before + 1)


def test_a_detached_output_in_place_can_be_overwritten_at_every_step(load, randn):
    average, x = randn(5), randn(5, requires_grad=True)
    expected = average.clone()
    for _ in range(2):
        load("tracking")(average, x).y.sum().backward()
        expected = (expected + x.detach()) / 2
    assert not average.requires_grad
    torch.testing.assert_close((average, x.grad), (expected, 4 * x.detach()))


def test_random_numbers_do_not_depend_on_the_strides_of_a_group(load, randn):
    x = randn(3, 4, 8)
    turned, seed = x.transpose(0, 1).contiguous().transpose(0, 1), torch.tensor(7, device=x.device)
    assert torch.equal(load("dropout_add")(turned, turned, seed, p=0.5), load("dropout_add")(x, x, seed, p=0.5))


def test_a_gradient_that_only_one_choice_has(load, randn):
    x, w = randn(5), randn(5, requires_grad=True)
    load("learnable")(x, w).sum().backward()
    assert w.grad is None
    load("learnable")(x, w, learn=True).sum().backward()
    assert torch.equal(w.grad, x)


def test_an_op_in_place_refuses_shared_memory_and_parameters(load, randn):
    op, memory = load("accumulate"), randn(12)
    op(memory[:4], memory[4:8])
    version = memory._version
    op(memory[0:8:2], memory[1:8:2])
    assert memory._version > version
    before = memory.clone()
    for total, x in [(memory[:4], memory[:4]), (memory[:4], memory[3:7]), (memory[:1].expand(4), memory[4:8])]:
        with pytest.raises(ValueError, match="share memory"):
            op(total, x)
    assert torch.equal(memory, before)
    with pytest.raises(ValueError, match="no_grad"):
        op(randn(4, requires_grad=True), randn(4))


def test_an_input_that_changed_since_the_forward_is_noticed(load, randn):
    x, weight = randn(4), randn(4, requires_grad=True)
    y = load("layer_norm")(x, weight)
    load("accumulate")(x, randn(4))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_atomics_raise_under_deterministic_algorithms(load, randn, way):
    table = randn(3, 4, requires_grad=True)
    op = codegen.load(load("lookup").spec, "triton", emulate=True) if way == "numpy" else load("lookup")
    index = torch.tensor([2, 0, 2], device=table.device)
    assert_same(lambda table: op(table, index), lambda table: table[index], table)
    torch.use_deterministic_algorithms(True)
    try:
        y = op(table, index)
        with pytest.raises(RuntimeError, match="backward pass of lookup adds with atomics"):
            y.sum().backward()
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("dtype", ["float16", "int8", "bool"])
def test_an_input_of_any_dtype(load, randn, dtype):
    x = randn(5).mul(3).to(getattr(torch, dtype))
    torch.testing.assert_close(load("reverse")(x), x.flip(0))


@pytest.fixture
def compiled(way):
    torch.compiler.reset()
    return functools.partial(torch.compile, fullgraph=True, backend="inductor" if way in ON_GPU else "aot_eager")


def test_compiles_whole_with_changing_sizes(load, randn, compiled):
    op = load("layer_norm")
    function = compiled(lambda x, weight: op(x * 2, weight, eps=1e-5).sin(), dynamic=True)
    for rows in (3, 5):
        x, weight = randn(rows, 8, requires_grad=True), randn(8, requires_grad=True)
        assert_same(function, lambda x, weight: layer_norm(x * 2, weight).sin(), x, weight)


def test_compiles_in_place(load, randn, compiled):
    op, total, x = load("accumulate"), randn(4), randn(4)
    before = total.clone()
    y = compiled(lambda total, x: op(total, x).y + total)(total, x)
    torch.testing.assert_close(total, before + x)
    torch.testing.assert_close(y, before * x + total)


def test_the_formula_says_which_inputs_take_the_autocast_type(tmp_path):
    def cast(forward, inputs="a: float[M, K]; b: float[N, K]", more=""):
        return autocast_inputs(spec_of(tmp_path, inputs, "y: float[M, N]", forward, more))

    product = "y[m, n] = sum(a[m, k] * b[n, k] for k in K)"
    assert cast(product) == ("a", "b")
    assert cast("t[m, n, k] = a[m, k] * b[n, k]\ny[m, n] = mean(t[m, n, k] for k in K)") == ("a", "b")
    assert cast(product + " + c[n]", "a: float[M, K]; b: dtype(a)[N, K]; c: float32[N]") == ("a", "b")
    assert cast(product.replace("*", "-")) == cast(product.replace("sum", "max")) == ()
    assert cast(product + " + c[m, n]", "c: float[M, N]; a: float[M, K]; b: float[N, K]", "inplace: {y: c}") == ()
    shipped = ("conv2d", "linear", "layer_norm", "resize_bilinear", "box_iou")
    assert [name for name in shipped if autocast_inputs(read_spec(find_spec(name)))] == ["conv2d", "linear"]


@pytest.mark.parametrize("whole", [False, True], ids=["eager", "compiled"])
def test_under_autocast_a_product_takes_the_type_and_other_ops_run_as_given(load, randn, compiled, whole):
    projection, norm = load("projection"), load("layer_norm")
    x, weight = randn(3, 8, requires_grad=True), randn(4, 8, requires_grad=True)

    def both(x, weight):
        return projection(x, weight), norm(x)

    function = compiled(both) if whole else both
    with torch.autocast(x.device.type, torch.bfloat16):
        (y, normal), expected = function(x, weight), torch.nn.functional.linear(x, weight)
        assert projection(x.double(), weight.double()).dtype == torch.float64
    assert y.dtype == torch.bfloat16
    torch.testing.assert_close((y, normal), (expected, layer_norm(x)))
    upstream = torch.randn_like(y)
    gradients = [torch.autograd.grad(each, [x, weight], upstream) for each in (y, expected)]
    torch.testing.assert_close(*gradients, rtol=2**-7, atol=1e-5)
    assert function(x, weight)[0].dtype == torch.float32


def test_channels_last_carries_over_to_the_result_and_the_gradients(load, randn):
    last = torch.channels_last
    x, weight = (randn(*shape).to(memory_format=last).requires_grad_() for shape in [(1, 2, 3, 3), (2, 2, 2, 2)])
    y = load("conv2d")(x, weight)
    torch.testing.assert_close(y.double(), torch.conv2d(x.double(), weight.double()), rtol=1e-5, atol=1e-5)
    assert all(each.is_contiguous(memory_format=last) for each in (y, *torch.autograd.grad(y.sum(), [x, weight])))


def test_a_gradient_that_nobody_needs_is_not_computed(load, randn, monkeypatch):
    op, x, weight = load("layer_norm"), randn(2, 8), randn(8, requires_grad=True)
    glue, results = glue_of(op), []
    monkeypatch.setattr(glue, "run", lambda *args, run=glue.run: results.append(run(*args)) or results[-1])
    op(x, weight, randn(8)).sum().backward()
    assert results[-1][0] == ("d_weight",)


def test_meta_tensors_get_their_shapes(load):
    y = load("gated")(torch.empty(3, 8, device="meta"), gain=1)
    assert (y.shape, y.is_meta) == ((3, 4), True)


def test_opcheck(load, randn):
    glue, inputs = glue_of(load("layer_norm")), (randn(3, 4, requires_grad=True), randn(4), None)
    results = torch.library.opcheck(glue.operator.default, (glue.build, 1e-5, *inputs, None))
    assert set(results.values()) == {"SUCCESS"}


def test_a_model_that_holds_an_op_can_be_copied():
    op, x = codegen.load("softmax"), torch.randn(2, 3)
    for twin in (copy.deepcopy(op), pickle.loads(pickle.dumps(op))):
        torch.testing.assert_close(twin(x), x.softmax(-1))


def test_a_captured_graph_replays_on_a_side_stream(load, randn, way):
    if way not in ON_GPU:
        pytest.skip("needs a GPU")
    op, x, graph, stream = load("layer_norm"), randn(64, 256), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    op(x)
    with torch.cuda.graph(graph, stream=stream):
        y = op(x)
    x.copy_(randn(64, 256))
    graph.replay()
    torch.testing.assert_close(y, layer_norm(x))


def test_a_training_step_is_captured_whole_and_never_synchronises(load, randn, way):
    if way not in ON_GPU:
        pytest.skip("needs a GPU")
    op, graph, stream = load("layer_norm"), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    leaves, upstream = [randn(64, 256, requires_grad=True), randn(256, requires_grad=True)], randn(64, 256)

    def step(op):
        return torch.autograd.grad([op(*leaves), op(*leaves).sum()], leaves, [upstream, None])

    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step(op)
    with torch.cuda.graph(graph, stream=stream):  # a synchronisation would end the capture with an error
        gradients = step(op)
    upstream.normal_()
    graph.replay()
    torch.testing.assert_close(gradients, step(layer_norm), rtol=1e-4, atol=1e-4)


def test_a_call_waits_its_turn_on_the_current_stream(load, randn, way):
    if way not in ON_GPU:
        pytest.skip("needs a GPU")
    op, x, later, stream = load("layer_norm"), randn(64, 256), randn(64, 256), torch.cuda.Stream()
    op(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(100_000_000)  # cycles: a launch on any other stream would read x before the copy
        y = op(x.copy_(later))
    torch.cuda.synchronize()
    torch.testing.assert_close(y, layer_norm(later))


def test_a_gradient_that_repeats_another_is_that_tensor_if_it_lies_alike(load, randn):
    x, residual, other = (randn(3, 8, requires_grad=True) for _ in range(3))
    y, _ = load("add_rms_norm")(x, residual)
    d_x, d_residual = torch.autograd.grad(y, [x, residual], d_y := torch.randn_like(y))
    assert d_x.data_ptr() == d_residual.data_ptr()
    expected = torch.autograd.grad(torch.nn.functional.rms_norm(x + residual, [8], eps=1e-6), x, d_y)[0]
    torch.testing.assert_close(d_residual, expected)

    seed, turned = torch.tensor(1, device=x.device), randn(8, 3).T.requires_grad_()
    for skip in (other, turned):
        (d_skip,) = torch.autograd.grad(load("dropout_add")(x, skip, seed), skip, d_y)
        assert torch.equal(d_skip, d_y) and d_skip.stride() == skip.stride()
        assert (d_skip.data_ptr() == d_y.data_ptr()) == (skip is other)


LAZY_GRADIENTS = {
    "zeros": lambda y: y.sgn().sum(),
    "zeros at an offset": lambda y: torch.cat([y.new_ones(2, 4), y]).sgn().sum(),
    "negated": lambda y: (torch.complex(torch.ones_like(y), y).conj() * 1j).real.sum(),
}


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("loss", LAZY_GRADIENTS.values(), ids=LAZY_GRADIENTS)
def test_an_upstream_gradient_whose_values_are_not_in_its_memory(load, randn, loss, create_graph):
    op, x = load("rms_norm"), randn(3, 4).requires_grad_()
    op(x).backward(torch.ones_like(x))  # the same call with an ordinary gradient
    (found,) = torch.autograd.grad(loss(op(x)), x, create_graph=create_graph)
    (expected,) = torch.autograd.grad(loss(torch.nn.functional.rms_norm(x, (4,), eps=1e-6)), x)
    torch.testing.assert_close(found, expected.clone())


def lazy_tensors(x):
    (zeros,) = torch.autograd.grad(x.requires_grad_().sgn().sum(), x)
    return zeros, torch.complex(x, x).detach().conj().imag


def test_an_input_whose_values_are_not_in_its_memory(load, randn):
    op = load("rms_norm")
    for lazy in lazy_tensors(randn(3, 4)):
        op(randn(32).as_strided(lazy.shape, lazy.stride(), lazy.storage_offset()))  # the same call with memory
        assert torch.equal(op(lazy), op(lazy.clone()))


def test_a_tensor_whose_values_are_not_in_its_memory_is_not_overwritten(load, randn):
    for lazy in lazy_tensors(randn(4)):
        with pytest.raises(ValueError, match="total is overwritten, but is a lazy"):
            load("accumulate")(lazy, randn(4))
