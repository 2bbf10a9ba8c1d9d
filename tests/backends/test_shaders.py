"""WGSL and GLSL: against the reference, at WebGPU's limits, as built files, and where they refuse."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from running import (
    ROOT,
    SHADER_MARKS,
    SPECS,
    BuiltRunner,
    Runner,
    assert_close,
    floats,
    on_shader_targets,
    shipped,
    spec_of,
)

import codegen
from codegen.backends.shaders.dialects import DIALECTS
from codegen.backends.shaders.spellings import FORMS
from codegen.build.files import render
from codegen.checker.cases import made_up_cases
from codegen.checker.routes import run_built, run_loaded
from codegen.checker.trial import prepare
from codegen.cli import main
from codegen.frontend import read_spec
from codegen.host.workloads import bind_workload
from codegen.ir.primitives import COMPOSITES, INTERNAL, PRIMITIVES
from codegen.ir.spec import Workload
from codegen.runtime.executors import executor, webgpu
from codegen.runtime.passes import pass_of

needs_adapter = pytest.mark.webgpu
needs_glslang = pytest.mark.glslang

# Compiling is what costs, so the specs take turns at the targets, the routes and the cases.
TURNS = [
    ("specs/conv2d", "glsl", run_loaded, "scattered"),
    ("specs/resize_bilinear", "wgsl", run_loaded, "mirrored"),
    ("specs/yolo_bce", "wgsl", run_built, "over"),
    ("specs/yolo_bce", "glsl", run_loaded, "empty-C"),
    ("specs/soft_margin_loss", "glsl", run_loaded, "over"),
    ("specs/box_iou", "wgsl", run_loaded, "one"),
    ("specs/detection_loss", "glsl", run_built, "over"),
    ("specs/linear", "wgsl", run_loaded, "activation-relu"),
    ("specs/adam", "wgsl", run_loaded, "scattered"),
    ("specs/layer_norm", "wgsl", run_built, "under"),
    ("tests/specs/quantize", "glsl", run_loaded, "scattered"),
]


@pytest.mark.parametrize(
    ("path", "target", "route", "name"), [pytest.param(*t, marks=SHADER_MARKS[t[1]]) for t in TURNS]
)
def test_shaders_agree_with_the_reference(path, target, route, name):
    spec = read_spec(ROOT / f"{path}.yaml")
    (case,) = [each for each in made_up_cases(spec, "float32", shrink=4)[0] if each.name == name]
    found = route(prepare(spec, case, 0), target, None)
    assert found.status == "passed", found.detail
    assert found.compared


@pytest.mark.parametrize("dialect", DIALECTS.values(), ids=list(DIALECTS))
def test_every_function_has_a_spelling(dialect):
    on_the_host = {"gcd", "power_above", "power_below", "cdiv", "modular_inverse", "fit", "bit_length"}
    assert {*PRIMITIVES, *INTERNAL} - {*COMPOSITES, *on_the_host, "cast"} <= {*FORMS, *dialect.forms}


def test_a_function_without_a_spelling_is_refused_by_name(tmp_path, monkeypatch):
    monkeypatch.delitem(FORMS, "erf")
    with pytest.raises(codegen.CallError, match="sample_forward needs `erf`, which this target cannot express"):
        render(spec_of(tmp_path, "x: float[N]", "y: float[N]", "y[i] = erf(x[i])"), ["wgsl"])


def test_no_literal_lies_past_the_largest_float():
    text = render(read_spec(SPECS / "softmax.yaml"), ["wgsl"])["softmax/wgsl/softmax_forward.wgsl"]
    largest, most = max(map(float, re.findall(r"(\d[\d.]*e\+\d+)f", text))), np.finfo(np.float32).max
    assert largest <= float(most) and np.float32(largest) == most


def test_other_floats_are_refused(tmp_path):
    with pytest.raises(codegen.CallError, match="x is float16, but the floats of the wgsl target must be float32"):
        codegen.load("softmax", "wgsl")(np.ones(3, np.float16))
    with pytest.raises(codegen.CallError, match="y is float64, but the floats of the glsl target must be float32"):
        render(spec_of(tmp_path, "x: float[N]", "y: float64[N]", "y[i] = x[i]"), ["glsl"])


@on_shader_targets
def test_more_tensors_than_storage_buffers(target, tmp_path):
    inputs = {f"x{at}": floats(np.arange(5) + 10 * at)[:: (-1) ** at] for at in range(9)}
    outputs = {f"y{at}": f"x{at}[i] * x{8 - at}[i] + k[i]" for at in range(9)}
    spec = spec_of(
        tmp_path,
        "; ".join([*(f"{name}: float[N]" for name in inputs), "k: int[N]"]),
        "; ".join(f"{name}: float[N]" for name in outputs),
        "".join(f"{name}[i] = {formula}\n" for name, formula in outputs.items()),
    )
    (dispatch,) = json.loads(render(spec, [target])[f"sample/{target}/sample.json"])["variants"][0]["forward"][
        "dispatches"
    ]
    assert len(dispatch["bindings"]) == 8
    for runner in (Runner, BuiltRunner):
        found = runner(spec.path, target)(**inputs, k=np.arange(5))
        for at in range(9):
            np.testing.assert_array_equal(found[f"y{at}"], inputs[f"x{at}"] * inputs[f"x{8 - at}"] + np.arange(5))


@on_shader_targets
def test_a_grid_past_65535_workgroups(target, tmp_path):
    blocks = "blocks:\n  forward: {N: 1, warps: 1}\n"
    spec = spec_of(tmp_path, "x: float[N]", "y: float[N]", "y[i] = x[i] + i", blocks)
    assert "= 1) in;" in (text := render(spec, ["glsl"])["sample/glsl/sample_forward.comp"]), text
    for runner in (Runner, BuiltRunner):
        found = runner(spec.path, target)(x=np.ones(65537, np.float32))
        np.testing.assert_array_equal(found, np.arange(1, 65538))


@on_shader_targets
def test_a_remainder_is_exact_past_the_integers_of_a_float(target, tmp_path):
    spec = spec_of(tmp_path, "x: float[64]", "y: int[64]", "y[i] = (i * 30000001) % 1009 + int(x[i])")
    assert Runner(spec.path, target)(np.zeros(64, np.float32)).tolist() == [i * 30000001 % 1009 for i in range(64)]


@on_shader_targets
def test_registers_have_literal_subscripts(target):
    one = pass_of(bind_workload(shipped("softmax"), Workload("", {"B": (64,), "D": 4096})), "forward")
    (call,) = one.staged(one.program(target)).calls
    assert re.search(r"\bx\[15\]", call.source.text) and "_slot" not in call.source.text


@on_shader_targets
def test_atomics_lose_no_term_and_no_carry(target, tmp_path):
    forward = (
        "total[b: 3] = 0.0\ncount[b: 3] = 0\nfor i in N:\n    total[k[i] % 3] += x[i]\n    count[k[i] % 3] += k[i]"
    )
    spec = spec_of(tmp_path, "x: float[N]; k: int[N]", "total: float[3]; count: int[3]", forward)
    assert "with atomics" in render(spec, [target])[f"sample/{target}/sample.json"]
    k = np.random.default_rng(0).integers(-(2**33), 2**33, 1000)
    found = Runner(spec.path, target)(floats(k % 7), k)
    assert found["total"].tolist() == [(k % 7)[k % 3 == b].sum() for b in range(3)]
    assert found["count"].tolist() == [k[k % 3 == b].sum() for b in range(3)]


@on_shader_targets
def test_loops_that_the_adapter_cuts_short_are_never_a_wrong_result(target, tmp_path):
    spec = spec_of(tmp_path, "n: int32[]", "y: int[]", "y = sum(i % 2 for i in min(n, 1000000))")
    op = Runner(spec.path, target)
    assert op(np.array(1000, np.int32)) == 500
    try:
        assert op(np.array(100000, np.int32)) == 50000
    except codegen.UnavailableError as error:
        assert "stops a thread after 65,535 turns" in str(error)


@needs_adapter
def test_in_place_outputs_that_interleave_keep_each_other(tmp_path):
    forward, inplace = "c[i] = a[i] + b[i]\nd[i] = a[i] - b[i]", "inplace: {c: a, d: b}\n"
    spec = spec_of(tmp_path, "a: float[N]; b: float[N]", "c: dtype(a)[N]; d: dtype(b)[N]", forward, inplace)
    both = floats([[1, 2], [30, 40]])
    codegen.load(spec, "wgsl")(both[:, 0], both[:, 1])
    assert both.tolist() == [[3, -1], [70, -10]]


@needs_adapter
def test_a_tensor_past_the_adapters_limit_is_refused():
    gigabytes = np.zeros(2**30 + 1, np.float32)  # its pages are never touched
    with pytest.raises(codegen.CallError, match=r"x takes 4,294,967,300 bytes, but .* can bind only"):
        Runner("mse_loss", "wgsl")(gigabytes[:: 2**30], floats([0, 0]))


@on_shader_targets
def test_names_that_the_languages_keep_for_themselves(target, tmp_path):
    names = ["args", "target", "gl", "vec2", "sampler2D", "filter", "widen", "zero", "select", "main"]
    spec = spec_of(
        tmp_path,
        "; ".join(f"{name}: float[programs]" for name in names),
        "shared: float[]",
        f"shared = sum({' + '.join(f'{name}[loop]' for name in names)} for loop in programs)",
    )
    assert BuiltRunner(spec.path, target)(**{name: floats([1, 2]) for name in names}) == 30


@needs_glslang
def test_the_reference_compiler_takes_every_helper():
    files = render(read_spec(ROOT / "tests/specs/every_function.yaml"), ["glsl"])
    assert all(shaders := [webgpu.spirv(text) for name, text in files.items() if name.endswith(".comp")]) and shaders


@needs_adapter
def test_triton_can_be_imported_after_a_shader_has_run():
    script = "import codegen, numpy; codegen.load('softmax', 'wgsl', emulate=True)(numpy.ones(2, 'f')); import triton"
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


def test_doctor_denies_glsl_without_its_compiler(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("codegen.runtime.executors.executor", executor.__wrapped__)
    abilities = json.loads(run("doctor", "--json").stdout)["targets"]["glsl"]
    assert not any(each["works"] for each in abilities.values())
    assert "glslang-tools" in abilities["compile"]["lacks"]


@needs_adapter
def test_built_shaders_bound_static_sizes_or_a_workload_fixes_them(tmp_path):
    more = "static: [D]\nworkloads:\n  wide: {N: 1, D: 20000}\n  narrow: {N: 1, D: 2}\n"
    spec = spec_of(tmp_path, "x: float[N, D]", "y: float[N, D]", "y[n, d] = x[n, d] + d * D // 7", more)
    x = np.zeros((1, 20000), np.float32)
    open_, fixed = BuiltRunner(spec.path, "wgsl"), BuiltRunner(spec.path, "wgsl", ("wide",))
    with pytest.raises(codegen.CallError, match=r"these shaders need .*D \* D"):
        open_(x=np.zeros((1, 50000), np.float32))
    for shaders in (open_, fixed):
        assert_close(shaders(x=x)[0], np.arange(20000) * 20000 // 7)
    with pytest.raises(codegen.CallError, match="these shaders need D == 20000"):
        fixed(x=x[:, :2])
    with pytest.raises(codegen.CallError, match="the workloads differ in sample's static sizes"):
        render(spec, ["wgsl"], list(spec.workloads.values()))


def run(*words):
    return CliRunner().invoke(main, [str(word) for word in words])


def test_shaders_are_built_only_when_asked_for(tmp_path):
    def built():
        return sorted(str(path.relative_to(tmp_path / "yolo_bce")) for path in tmp_path.rglob("*.*"))

    command = ["build", SPECS / "yolo_bce.yaml", "-o", tmp_path]
    assert run(*command, "--target", "wgsl,glsl").exit_code == 0
    assert built() == [
        f"{target}/yolo_bce{rest}"
        for target, suffix in (("glsl", ".comp"), ("wgsl", ".wgsl"))
        for rest in (".json", f"_backward{suffix}", f"_forward{suffix}")
    ]
    for path in tmp_path.rglob("*.*"):
        path.write_text(path.read_text() + " ")
    assert run(*command, "--target", "wgsl,glsl", "--check").exit_code == 1
    assert "6 of 6 files written" in run(*command, "--target", "wgsl,glsl").output
    assert "'wgsl' is not one of triton, cuda" in run("tune", SPECS / "yolo_bce.yaml", "--target", "wgsl").output
    assert not re.search("wgsl|glsl", " ".join(render(read_spec(SPECS / "mse_loss.yaml"))))


def test_show_prints_the_shaders_and_their_own_tiles():
    shown = run("show", "yolo_bce", "--stage", "wgsl").output
    assert re.findall(r"^// \S+/(\w+\.wgsl)$", shown, re.MULTILINE) == [
        "yolo_bce_forward.wgsl",
        "yolo_bce_backward.wgsl",
    ]
    for target in ("cuda", "glsl"):
        assert ("multiplies" in run("show", "linear", "--target", target).output) == (target == "cuda")


@needs_adapter
def test_the_checker_gives_shaders_float32_and_says_why_it_skips(monkeypatch):
    monkeypatch.setattr(
        "codegen.checker.engine.run_batches", lambda job, batches, *_: ((j, job(j)) for b in batches for j in b)
    )
    command = ["test", "mse_loss", "--target", "wgsl", "--device", "cpu", "--case", "under"]
    assert "passed on CPU (emulated): 3 passed" in run(*command).output
    refused = run(*command, "--dtype", "bfloat16")
    assert refused.exit_code == 1
    assert "skipped 2: x is bfloat16, but the floats of the wgsl target must be float32" in refused.output


def test_without_wgpu_the_advice_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "wgpu", None)
    with pytest.raises(codegen.UnavailableError, match=r"pip install wgpu$"):
        webgpu.device.__wrapped__(software=True)
