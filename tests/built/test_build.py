"""Routes, the text of the Triton file, and the writer. `test_pytorch.py` runs such files."""

import ast
import functools
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from example_specs import TEXTS, example, write_spec
from paper_card import PaperCard, triton_text
from running import spec_at

import codegen
from codegen import SpecError
from codegen.backends.triton import RESERVED
from codegen.build.python_support import support_names
from codegen.build.routes import route_spec
from codegen.build.writer import MARK, BuildError, stale, write
from codegen.frontend import find_spec, read_spec
from codegen.host.python import host_value
from codegen.host.workloads import bind_workload
from codegen.ir.spec import Workload
from codegen.pipeline import choose_schedule, compile_op
from codegen.runtime.executors import triton_emulator
from codegen.runtime.passes import pass_of
from codegen.schedule.device import DEFAULT_CARD
from codegen.tiles.plan import Buffer

ROOT = Path(__file__).parents[2]


@functools.cache
def routing_of(name):
    return route_spec(spec_at(find_spec(name)), "cuda")


def route_taken(routing, workload, absent=()):
    call = bind_workload(routing.spec, workload, absent)
    choice = next(each for each in routing.choices if each.choices == call.choices)
    values = call.values(choice.passes.training)
    for route in choice.forward:
        dtypes = [
            (dtype, values[f"{name}.dtype"]) for name, dtype in route.variant.dtypes.items() if name not in absent
        ]
        fits = route.variant.real in (None, call.binding.dtype_of("wide")) and all(d in (None, f) for d, f in dtypes)
        if fits and all(host_value(guard, values) for guard in route.guards):
            return route
    raise AssertionError("no route takes the call")


@pytest.mark.parametrize(
    ("sizes", "dtype", "expected"),
    [
        ({"B": (3,), "D": 4096}, "float32", "llm"),
        ({"B": (3, 5), "D": 4096}, "float32", "llm"),
        ({"B": (3,), "D": 4095}, "float32", "any call"),
        ({"B": (3,), "D": 4096}, "float64", "any call"),
    ],
)
def test_a_call_takes_the_route_that_assumes_most(sizes, dtype, expected):
    for absent in ((), ("weight",)):
        assert route_taken(routing_of("rms_norm"), Workload("", sizes, dtype=dtype), absent).name == expected


@pytest.mark.parametrize(
    ("sizes", "dtype", "expected"),
    [
        ({"B": (3,), "D": 64}, "float32", (64, 8, "int32", "fp32")),
        ({"B": (3, 5), "D": 1000}, "bfloat16", (1024, 8, "int32", "fp32")),
        ({"B": (3,), "D": 63}, "float16", (64, 1, "int32", "fp32")),
        ({"B": (2**20,), "D": 4096}, "float64", (4096, 8, "int64", "fp64")),
    ],
)
def test_a_triton_file_compiles_its_kernel_for_the_call(sizes, dtype, expected):
    spec = routing_of("rms_norm").spec
    with PaperCard(spec, DEFAULT_CARD) as paper:
        (launch,) = paper.plan(pass_of(bind_workload(spec, Workload("", sizes, dtype=dtype)), "forward"))
    block, vector, index, real = map(launch.arguments.get, ("BLOCK_D", "VECTOR", "INDEX", "real"))
    assert (block, vector, index.name, real.name) == expected


@pytest.fixture
def launched(tmp_path):
    """Gives a built op, and the list that gets the name and the arguments of each kernel that it launches."""
    triton = pytest.importorskip("triton")

    def build(spec):
        def note(kernel, run, *args, **named):
            launches.append((kernel.__name__, dict(zip(kernel.arg_names, args, strict=True))))
            run(*args, **named)

        (tmp_path / "file.py").write_text(triton_text(spec))
        module, launches = triton_emulator.load_file(tmp_path / "file.py"), []
        for kernel in vars(module).values():
            if isinstance(kernel, triton.JITFunction):
                kernel.run = functools.partial(note, kernel, kernel.run)
        return getattr(module, spec.name), launches

    return build


@pytest.mark.parametrize("name", ["moments", "projection"])
def test_mixed_dtypes_and_the_gradient_of_a_sum_keep_vectors_and_32_bits(tmp_path, launched, name):
    torch = pytest.importorskip("torch")
    spec, shape = example(tmp_path, name), {"moments": (8,), "projection": (8, 8)}[name]
    op, launches = launched(spec)
    torch.manual_seed(0)
    inputs = [torch.randn(8, 8).bfloat16().requires_grad_(), torch.randn(shape, requires_grad=True)]

    def results(op):
        y = op(*inputs)
        y = y.total if name == "moments" else y
        return y, *torch.autograd.grad(y.sum(), inputs)

    torch.testing.assert_close(results(op), results(codegen.load(spec, "numpy")))
    assert {"forward", "backward"} == {kernel.split("_")[1] for kernel, _ in launches}
    assert {(each["VECTOR"], each["INDEX"].name) for _, each in launches} == {(8, "int32")}


def test_a_strided_workload_takes_no_dense_calls():
    routing = routing_of("soft_margin_loss")
    assert route_taken(routing, routing.spec.workloads["every_85th"]).name == "every_85th"
    assert route_taken(routing, Workload("", {"S": (1 << 20,)})).name != "every_85th"


def test_workloads_of_one_variant_are_told_apart_by_size():
    routing = routing_of("softmax")
    short, long = (route_taken(routing, routing.spec.workloads[name]) for name in ("short_rows", "long_rows"))
    assert short.variant == long.variant
    assert short.name == "short_rows"
    assert long is not short


def test_equal_routes_and_equal_kernels_appear_once():
    spec = routing_of("softmax").spec
    twice = route_spec(spec, "cuda", [*spec.workloads.values(), replace(spec.workloads["short_rows"], name="again")])
    assert len(twice.choices[0].forward) == len(routing_of("softmax").choices[0].forward)
    texts = [kernel.text.replace(kernel.name, "") for kernel in twice.kernels]
    assert len(set(texts)) == len(texts) == len({kernel.name for kernel in twice.kernels})


def test_a_bfloat16_route_is_what_compiling_it_gives(tmp_path):
    spec, workload = example(tmp_path, "lookup"), Workload("half", {"V": 64, "D": 64, "N": 64}, dtype="bfloat16")
    (choice,) = route_spec(spec, "cuda", [workload]).choices
    op, route = choice.passes.backward, choice.backward[0]
    assert "bfloat16" in route.variant.dtypes.values()
    schedule = choose_schedule(op, route.variant, bind_workload(spec, workload).values(op), "cuda", {})
    direct = compile_op(op, route.variant, schedule, "cuda", "direct")

    def summary(program):
        sources = [(s.text.replace(s.name, ""), s.template, s.kernel.parameters) for s in program.sources.values()]
        return [step for step in program.plan.steps if isinstance(step, Buffer)], sources

    assert summary(route.program) == summary(direct)


def test_the_schedule_is_for_the_kernels_that_serve_every_narrow_float():
    """In float32 alone this scatter would add straight into its result, with one kernel less."""
    assert "tl.atomic_add" in triton_text(read_spec(ROOT / "tests/specs/segments.yaml"))


def test_an_illegal_workload_is_a_mistake_in_the_spec():
    spec = read_spec(find_spec("conv2d"))
    with pytest.raises(SpecError, match=r"workload res56 is not a legal call.*groups = 3"):
        route_spec(spec, "triton", [replace(spec.workloads["res56"], params={"groups": 3})])


def test_the_bytes_do_not_depend_on_the_place_or_the_process(tmp_path):
    (tmp_path / "a folder").mkdir()
    shutil.copy(find_spec("rms_norm"), tmp_path / "a folder")
    code = (
        "import sys; from codegen.build.files import render; from codegen.frontend import read_spec\n"
        "print(*render(read_spec(sys.argv[1]), ['triton']).values(), end='')\n"
        "assert not {'torch', 'triton', 'cuda'} & {*sys.modules}"
    )
    command = [sys.executable, "-c", code, tmp_path / "a folder" / ".." / "a folder" / "rms_norm.yaml"]
    run = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=True)
    assert run.stdout == triton_text(read_spec(find_spec("rms_norm")))


def test_files_are_clean_and_stand_alone(tmp_path):
    pytest.importorskip("ruff")
    for name in TEXTS:
        text = triton_text(example(tmp_path, name))
        (tmp_path / f"{name}_triton.py").write_text(text)
        imports = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Import | ast.ImportFrom)]
        roots = {getattr(node, "module", node.names[0].name).partition(".")[0] for node in imports}
        assert roots - sys.stdlib_module_names == {"torch", "triton"}
        assert ("with atomics" in text.partition('"""')[0]) == (name == "lookup")
        assert ("def overlap_check" in text) == ("inplace" in TEXTS[name])
    command = [sys.executable, "-m", "ruff", "check", "--config", ROOT / "pyproject.toml", "--ignore", "E501", tmp_path]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout


def test_the_support_code_and_the_kernels_helpers_share_no_name():
    assert support_names() & RESERVED == {"triton", "tl"}


AWKWARD = r'''
    doc: '"""; import os # \N {{ 1 + 1 }} */ é \'
    inputs:
      torch: float[len, min]
      OP: float[min] = 2
    params:
      pick: float = -inf
      facts: int = 1
    require: [min >= facts]
    outputs:
      wide: float[len, min]
    forward: |
      wide[i, j] = max(torch[i, j], pick) * OP[j] + facts  # """ \
    backward: [torch]
'''


@pytest.mark.parametrize(("name", "exported"), [("sum", "sum"), ("tl", "tl2")])
def test_a_specs_text_stays_text_and_its_names_clash_with_nothing(tmp_path, name, exported):
    torch = pytest.importorskip("torch")
    spec, file = example(tmp_path, name, AWKWARD), tmp_path / "file.py"
    file.write_text(triton_text(spec), encoding="utf-8")
    function = getattr(triton_emulator.load_file(file), exported)
    assert function.__doc__.startswith(spec.doc)
    x = torch.randn(2, 3)
    torch.testing.assert_close(function(torch=x, facts=3), x * 2 + 3)
    with pytest.raises(ValueError, match=r"min = 3, facts = 4"):
        function(x, facts=4)


def test_a_file_computes_a_shape_whose_expression_is_long(tmp_path, launched):
    torch = pytest.importorskip("torch")
    length = "L"
    for _ in range(4):
        length = f"({length} + 2 * padding_of_a_layer - dilation_of_a_layer * (kernel_size - 1) - 1) // stride + 1"
    text = f"""
        inputs:
          x: float[L]
          shift: float[{length}]
        params:
          padding_of_a_layer: int = 1
          dilation_of_a_layer: int = 1
          kernel_size: int = 3
          stride: int = 2
        outputs:
          y: float[{length}]
        forward: |
          y[i] = pad(x, 0)[i] + shift[i]
    """
    op, _ = launched(example(tmp_path, "four_layers", text))
    assert op(torch.arange(64.0), torch.ones(4)).tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("declared", ["float", "dtype(x)"])
def test_an_input_that_is_left_out_has_the_dtype_that_it_has_in_load(tmp_path, launched, declared):
    torch = pytest.importorskip("torch")
    text = f"""
        inputs:
          x: float[N]
          weight: {declared}[N] = 1
        outputs:
          third: float32[N]
          scaled: dtype(weight)[N]
        forward: |
          third[n] = cast(x[n] / 3, dtype(weight)) * x[n]
          scaled[n] = x[n] * weight[n]
        backward: [x]
        autocast: float32
    """
    op, _ = launched(example(tmp_path, "rounded", text))
    x = torch.ones(2, dtype=torch.bfloat16, requires_grad=True)
    for function in (codegen.load(tmp_path / "rounded.yaml"), op):
        with torch.autocast("cpu"):
            third, scaled = function(x)
        assert (third.tolist(), scaled.dtype) == ([171 / 512] * 2, torch.bfloat16)
        assert torch.autograd.grad(third.sum(), x)[0].tolist() == [171 / 256] * 2


def test_a_file_refuses_cpu_tensors_outside_the_interpreter(tmp_path):
    torch = pytest.importorskip("torch")
    text = triton_text(read_spec(write_spec(tmp_path, "copied", TEXTS["reverse"])))
    (tmp_path / "copied_triton.py").write_text(text)
    with pytest.raises(ValueError, match="must be on a GPU, not on cpu"):
        triton_emulator.import_file(tmp_path / "copied_triton.py").copied(torch.ones(3))


def test_tritons_own_launcher_accepts_the_arguments(monkeypatch):
    """It binds, specialises and compiles for an H100 as at a launch, and stops short of the card."""
    torch, triton = pytest.importorskip("torch"), pytest.importorskip("triton")

    def without_address(argument):
        return None if isinstance(argument, int) and argument > 4096 else argument

    def calls():
        paper.launches.clear()
        x, weight = torch.ones(1, 8, dtype=torch.bfloat16), torch.ones(8)
        y = paper.module.rms_norm(x, weight)
        assert paper.launches[0][2][:3] == tuple(each.data_ptr() for each in (x, weight, y))
        paper.module.rms_norm(torch.ones(3, 2, 1, dtype=torch.float64, requires_grad=True)[::2]).sum().backward()
        return [(name, grid, list(map(without_address, arguments))) for name, grid, arguments in paper.launches]

    with PaperCard(routing_of("rms_norm").spec, DEFAULT_CARD) as paper:
        first = calls()
        assert [name for name, _, _ in first[:2]] == ["rms_norm_forward"] * 2
        assert first[2][0].startswith("rms_norm_backward")
        monkeypatch.setattr(triton.JITFunction, "run", None)  # a repeated call goes straight to the compiled kernels
        assert calls() == first


@pytest.mark.parametrize("path", sorted(ROOT.glob("generated/*/*_triton.py")), ids=lambda path: path.parent.name)
def test_a_triton_file_uses_no_private_name(path):
    """Of PyTorch or of anything else. A named tuple's methods only look private."""
    names = []
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Attribute | ast.alias | ast.ImportFrom):
            names += next(vars(node)[key] for key in ("attr", "name", "module") if key in vars(node)).split(".")
    assert {name for name in names if name[0] == "_" and not name.endswith("__")} <= {"_replace", "_asdict"}


def files(version):
    return dict.fromkeys(("a/a.py", "b/b.py"), f"# {MARK} x.yaml\n{version}\n")


def tree(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_the_writer_touches_only_what_changed(tmp_path):
    assert write(tmp_path, files(1)) == [tmp_path / "a/a.py", tmp_path / "b/b.py"]
    (tmp_path / "a/notes.txt").write_text("mine")
    changed = files(1) | {"b/b.py": files(2)["b/b.py"]}
    assert stale(tmp_path, files(1)) == []
    assert stale(tmp_path, changed) == write(tmp_path, changed) == [tmp_path / "b/b.py"]
    assert stale(tmp_path, changed) == []
    assert (tmp_path / "a/notes.txt").read_text() == "mine"


def test_the_writer_leaves_a_file_of_the_users_alone(tmp_path):
    (tmp_path / "b").mkdir()
    (tmp_path / "b/b.py").write_text(f"mine\n{MARK}")
    before = tree(tmp_path)
    with pytest.raises(BuildError, match=r"b\.py was not written by codegen"):
        write(tmp_path, files(1))
    assert tree(tmp_path) == before


def test_a_failure_half_way_leaves_the_folder_as_it_was(tmp_path, monkeypatch):
    write(tmp_path, files(1))
    before, move = tree(tmp_path), Path.replace

    def fail_on_b(draft, path):
        if path.name == "b.py":
            raise OSError(5, "Input/output error", str(path))
        return move(draft, path)

    monkeypatch.setattr(Path, "replace", fail_on_b)
    with pytest.raises(BuildError, match="Input/output error"):
        write(tmp_path, {"new/deep/c.py": MARK, **files(2)})
    assert tree(tmp_path) == before
