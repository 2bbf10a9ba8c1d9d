"""The workloads that the project's speed is judged on."""

import functools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from benchmarks.unlisted import entries
from codegen.frontend import read_spec
from codegen.host.call import Call
from codegen.host.workloads import bind_workload
from codegen.ir.spec import Workload
from codegen.tuner.jobs import Job

SPECS = Path(__file__).parent.parent / "specs"
GENERATED = SPECS.with_name("generated")
# The shapes and strides that AMD's MIOpen project published with its hand-written SoftMarginLoss kernels.
PUBLISHED_SHAPES = Path(__file__).with_name("soft_margin_shapes.json")

SHORT = {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}
F32, BF16, BOTH = ("float32",), ("bfloat16",), ("float32", "bfloat16")

FUSED = (
    "add_rms_norm", "confusion_matrix", "dropout_add", "embedding_bag", "group_norm_silu", "masked_softmax",
    "max_pool2d", "pixel_shuffle", "quantize_rows", "rope", "swiglu",
)  # fmt: skip

OURS = ("triton", "cuda")  # through `codegen.load`
FILES = ("file-triton", "file-cuda")
UNTUNED = ("triton-untuned", "cuda-untuned")
COMPILED = {"compile": "default", "max-autotune": "max-autotune-no-cudagraphs"}
PEERS = ("eager", *COMPILED)
CONTENDERS = (*OURS, *FILES, *UNTUNED, *PEERS)


@dataclass(frozen=True)
class MixedJob(Job):
    wide: tuple[str, ...] = ()  # the inputs that are float32, whatever the workload's dtype

    @property
    def call(self) -> Call:
        return _widened(super().call, self)


@functools.lru_cache(maxsize=256)
def _widened(uniform: Call, job: MixedJob) -> Call:
    return bind_workload(uniform.spec, job.workload, dtypes=dict.fromkeys(job.wide, "float32"))


@dataclass(frozen=True)
class Row:
    family: str  # which targets hold, and which table it is in
    op: str
    case: str
    job: Job
    upstream: str | None = None  # "broadcast" or "transposed", for gradients that do not lie like their outputs

    @property
    def stages(self) -> tuple[str, ...]:
        return ("forward", "backward") if self.job.gradients else ("forward",)

    @property
    def dtype(self) -> str:
        return self.job.workload.dtype or "float32"

    @property
    def name(self) -> str:
        return f"{self.family}/{self.op}/{self.case}/{SHORT[self.dtype]}"

    @property
    def contenders(self) -> tuple[str, ...]:
        """The published shapes' targets are set against eager PyTorch. `max-autotune` takes minutes on a product."""
        if self.family == "unlisted":
            return (*OURS, *FILES)
        if self.family == "published":
            return (*OURS, *FILES, "eager")
        is_product = self.family in ("grouped", "dense", "linear")
        return (*OURS, *FILES, *UNTUNED, "eager", "compile") if is_product else CONTENDERS


@functools.cache
def kind_of_call(row: Row) -> str:
    """A "workload" of the spec, another call that is "dense" in a named layout, or one that is "strided"."""
    if row.upstream:
        return "strided"
    call = row.job.call
    listed = (Job(row.job.path, workload).call for workload in call.spec.workloads.values())
    if any((each.inputs, each.params) == (call.inputs, call.params) for each in listed):
        return "workload"
    dense = replace(row.job, workload=replace(row.job.workload, strides={}))
    return "dense" if dense.call.inputs == call.inputs else "strided"


def _rows(
    family: str, op: str, case: str, dtypes: Sequence[str], sizes: Any, backward: bool = True, **more: Any
) -> Iterator[Row]:
    for dtype in dtypes:
        yield Row(family, op, case, Job(SPECS / f"{op}.yaml", Workload(case, sizes, dtype=dtype, **more), backward))


def _soft_margin(
    family: str, dtypes: Sequence[str], shape: Sequence[int], strides: Sequence[int], reduction: str
) -> Iterator[Row]:
    case = ":".join(filter(None, ("x".join(map(str, shape)), "_".join(map(str, strides)), reduction)))
    given = dict.fromkeys(("x", "target"), tuple(strides)) if strides else {}
    sizes, params = {"S": tuple(shape)}, {"reduction": reduction}
    return _rows(family, "soft_margin_loss", case, dtypes, sizes, params=params, strides=given)


def streaming() -> Iterator[Row]:
    for anchors in (8400, 134400, 537600):
        yield from _rows("streaming", "yolo_bce", f"80x{anchors}", BOTH, {"C": 80, "N": anchors})
    for reduction in ("none", "mean"):
        yield from _soft_margin("streaming", BOTH, (4, 182403, 91), (), reduction)
    yield from _soft_margin("streaming", F32, (32, 80, 870), (69600, 1, 80), "none")
    for op, count, length in (
        ("softmax", 16384, 4096),
        ("softmax", 4096, 32768),
        ("rms_norm", 16384, 4096),
        ("layer_norm", 16384, 4096),
    ):
        yield from _rows("streaming", op, f"{count}x{length}", BF16, {"B": (count,), "D": length})
    yield from _rows("streaming", "cross_entropy", "4096x128256", BF16, {"B": (4096,), "V": 128256})
    yield from _rows("streaming", "adam", str(2**26), F32, {"S": (2**26,)}, backward=False)


def published() -> Iterator[Row]:
    for entry in json.loads(PUBLISHED_SHAPES.read_text()):
        for reduction in ("none", "mean"):
            yield from _soft_margin("published", list(SHORT), entry["shape"], entry["strides"], reduction)


def detection() -> Iterator[Row]:
    yield from _rows("detection", "box_iou", "8400", F32, {"B": (32,), "P": 8400, "G": 64}, backward=False)
    for predictions in (64, 8400):
        yield from _rows("detection", "detection_loss", str(predictions), F32, {"B": 32, "P": predictions, "G": 64})


def resize() -> Iterator[Row]:
    for batch, side, channels, out in ((8, 64, 256, 128), (8, 65, 21, 513), (32, 512, 3, 224)):
        sizes = {"N": batch, "H": side, "W": side, "C": channels}
        params = {"out_h": out, "out_w": out, "mode": "align_corners"}
        case = f"{batch}x{side}x{side}x{channels}:{out}"
        yield from _rows("resize", "resize_bilinear", case, BOTH, sizes, params=params)


def convolution() -> Iterator[Row]:
    uneven = dict.fromkeys(("stride", "padding", "dilation"), (2, 3))
    table: list[tuple[str, str, int, int, int, int, int, dict[str, Any]]] = [
        # family, name, batch, channels, side, output channels, window, params
        ("grouped", "dw3", 64, 144, 56, 144, 3, {"padding": 1, "groups": 144}),
        ("grouped", "dw7", 64, 96, 56, 96, 7, {"padding": 3, "groups": 96}),
        ("grouped", "group32", 64, 128, 56, 128, 3, {"padding": 1, "groups": 32}),
        ("dense", "res56", 64, 64, 56, 64, 3, {"padding": 1}),
        ("dense", "res14", 64, 256, 14, 256, 3, {"padding": 1}),
        ("dense", "stem", 64, 3, 224, 64, 7, {"stride": 2, "padding": 3}),
        ("dense", "atrous", 8, 512, 33, 256, 3, {"padding": 6, "dilation": 6}),
        ("dense", "small", 6, 16, 32, 12, 3, {**uneven, "groups": 2}),
    ]
    for family, name, batch, channels, side, out, window, params in table:
        sizes = {"N": batch, "C": channels, "H": side, "W": side, "O": out}
        sizes |= {"CG": channels // params.get("groups", 1), "KH": window, "KW": window}
        yield from _rows(family, "conv2d", f"{name}:nchw", BOTH, sizes, params=params)
        yield from _rows(family, "conv2d", f"{name}:nhwc", BF16, sizes, params=params, layout="channels_last")


def linear() -> Iterator[Row]:
    sizes = {"B": (4096,), "K": 4096, "N": 4096}
    return _rows("linear", "linear", "4096x4096x4096:relu", BF16, sizes, params={"activation": "relu"})


def fused() -> Iterator[Row]:
    """Each at the workload that its spec lists."""
    for op in FUSED:
        (workload,) = read_spec(SPECS / f"{op}.yaml").workloads.values()
        job = Job(SPECS / f"{op}.yaml", replace(workload, dtype="bfloat16"))
        yield Row("fused", op, workload.name, _with_usual_gradients(job))


def unlisted() -> Iterator[Row]:
    for each in entries():
        case = ":".join(filter(None, (each.case, "mixed" if each.wide else None, each.upstream)))
        workload = Workload(case, each.sizes, each.params, each.dtype, each.layout)
        job = MixedJob(SPECS / f"{each.op}.yaml", workload, wide=each.wide)
        yield Row("unlisted", each.op, case, _with_usual_gradients(job), each.upstream)


def _with_usual_gradients(job: Job) -> Job:
    return replace(job, gradients=bool({*job.call.op.differentiable} - {*job.call.spec.frozen}))


@functools.cache
def all_rows() -> list[Row]:
    return [*streaming(), *detection(), *resize(), *convolution(), *linear(), *fused(), *unlisted(), *published()]
