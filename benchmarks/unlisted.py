"""Calls that are in no spec's `workloads`, at sizes from real models. The generated files have to be fast there too."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

F32, F16, BF16 = "float32", "float16", "bfloat16"
LAST = "channels_last"
WEIGHTS = ("weight", "bias")


@dataclass(frozen=True)
class Entry:
    op: str
    case: str
    dtype: str
    sizes: dict[str, Any]
    params: dict[str, Any] = field(default_factory=dict)
    layout: str | None = None
    wide: tuple[str, ...] = ()  # the inputs that are float32 beside 16-bit ones
    upstream: str | None = None  # "broadcast" or "transposed"


def _convolutions() -> Iterator[Entry]:
    def same(window: int, **more: int) -> dict[str, Any]:
        return {"padding": window // 2 * more.get("dilation", 1), **more}

    plain, fused = "conv2d", "conv2d_scale_silu"
    table: list[tuple[str, str, str, int, int, int, int, tuple[int, int], dict[str, Any], dict[str, Any]]] = [
        # op, name, dtype, batch, channels, side, output channels, window, params, the rest
        (plain, "reduce28", BF16, 48, 512, 28, 128, (1, 1), {}, {"layout": LAST}),
        (plain, "down80", BF16, 32, 128, 80, 256, (3, 3), same(3, stride=2), {"layout": LAST}),
        (plain, "reduce56", F16, 32, 256, 56, 64, (1, 1), {}, {}),
        (plain, "patch16", BF16, 32, 3, 224, 768, (16, 16), {"stride": 16}, {}),
        (plain, "dw5s2", F16, 64, 144, 56, 144, (5, 5), same(5, stride=2, groups=144), {"layout": LAST}),
        (plain, "dw3d2", F32, 16, 960, 33, 960, (3, 3), same(3, dilation=2, groups=960), {}),
        (plain, "group4", BF16, 32, 224, 28, 224, (3, 3), same(3, groups=4), {"layout": LAST}),
        (plain, "1x7", BF16, 32, 160, 17, 192, (1, 7), {"padding": (0, 3)}, {}),
        (plain, "unet64", BF16, 2, 320, 64, 320, (3, 3), same(3), {"layout": LAST, "wide": WEIGHTS}),
        (plain, "res28", BF16, 32, 128, 28, 128, (3, 3), same(3), {"layout": LAST, "upstream": "broadcast"}),
        (plain, "lenet", F32, 64, 6, 14, 16, (5, 5), {}, {}),
        (fused, "down80", F16, 16, 64, 80, 128, (3, 3), same(3, stride=2), {"layout": LAST}),
        (fused, "mix40", F32, 16, 128, 40, 128, (1, 1), {}, {}),
        (fused, "dw3", BF16, 32, 32, 112, 32, (3, 3), same(3, groups=32), {"layout": LAST, "wide": ("scale", "shift")}),
    ]
    for op, name, dtype, batch, channels, side, out, (height, width), params, more in table:
        sizes = {"N": batch, "C": channels, "H": side, "W": side, "O": out}
        sizes |= {"CG": channels // params.get("groups", 1), "KH": height, "KW": width}
        yield Entry(op, f"{name}:{'nhwc' if 'layout' in more else 'nchw'}", dtype, sizes, params, **more)


def _sized(op: str, dtype: str, params: dict[str, Any] | None = None, /, **given: Any) -> Entry:
    """Named after its sizes, which are the arguments in capitals."""
    sizes = {name: given.pop(name) for name in list(given) if name.isupper()}
    case = "x".join(str(part) for size in sizes.values() for part in (size if isinstance(size, tuple) else [size]))
    return Entry(op, case, dtype, sizes, params or {}, **given)


def _linear() -> Iterator[Entry]:
    yield _sized("linear", BF16, B=(8192,), K=768, N=3072, upstream="transposed")
    yield _sized("linear", BF16, {"activation": "relu"}, B=(4096,), K=512, N=2048, upstream="broadcast")
    yield _sized("linear", BF16, B=(4096,), K=1024, N=4096, wide=WEIGHTS)
    yield _sized("linear", F16, B=(1024,), K=768, N=50257)
    yield _sized("linear", F32, B=(256,), K=2048, N=1001)
    yield _sized("linear", BF16, B=(16,), K=4096, N=14336)


def _along_rows() -> Iterator[Entry]:
    yield _sized("softmax", BF16, B=(65536,), D=1000)
    yield _sized("softmax", F32, B=(8,), D=50257)
    yield _sized("softmax", F32, B=(1048576,), D=8)
    yield _sized("softmax", F16, B=(8192,), D=1001, upstream="transposed")
    yield _sized("rms_norm", BF16, B=(8192,), D=5120, wide=("weight",))
    yield _sized("rms_norm", BF16, B=(4, 2048, 32), D=128)
    yield _sized("rms_norm", BF16, B=(8192,), D=2048, upstream="broadcast")
    yield _sized("rms_norm", F16, B=(4,), D=4096)
    yield _sized("layer_norm", BF16, B=(64, 197), D=768, wide=WEIGHTS)
    yield _sized("layer_norm", F16, B=(64, 56, 56), D=96)
    yield _sized("layer_norm", F32, B=(8192,), D=1000, upstream="transposed")
    yield _sized("layer_norm", BF16, B=(32,), D=200704)
    yield _sized("add_rms_norm", BF16, B=(8192,), D=3584, wide=("weight",))
    yield _sized("add_rms_norm", F16, B=(8,), D=4096)
    yield _sized("cross_entropy", BF16, B=(2048,), V=50257, upstream="broadcast")
    yield _sized("cross_entropy", F32, B=(256,), V=1000)
    yield _sized("masked_softmax", BF16, {"scale": 0.125}, N=32, H=12, Q=197, K=197)
    yield _sized("masked_softmax", F16, {"scale": 0.125, "causal": True}, N=16, H=32, Q=1, K=8192)
    yield _sized("attention", F16, B=32, H=12, KH=12, T=197, S=197, D=64, E=64)
    yield _sized(
        "attention", BF16, {"causal": True}, B=2, H=16, KH=4, T=1024, S=1024, D=128, E=128, layout="heads_last"
    )
    yield _sized("quantize_rows", F16, B=(4096,), D=11008)


def _images() -> Iterator[Entry]:
    yield _sized("group_norm_silu", F16, {"groups": 32}, N=2, C=128, S=(256, 256))
    yield _sized("group_norm_silu", BF16, {"groups": 32}, N=16, C=1280, S=(16, 16), wide=WEIGHTS)
    yield _sized("max_pool2d", F16, N=32, C=128, H=112, W=112, layout=LAST)
    yield _sized("max_pool2d", F32, {"window": 5, "stride": 1, "padding": 2}, N=32, C=256, H=20, W=20)
    yield _sized("pixel_shuffle", F16, {"factor": 3}, N=8, C=27, H=360, W=640)
    yield _sized("resize_bilinear", BF16, {"out_h": 64, "out_w": 64}, N=16, H=32, W=32, C=256, layout="channels_first")
    yield _sized("resize_bilinear", F16, {"out_h": 384, "out_w": 640}, N=8, H=720, W=1280, C=3)
    yield _sized("confusion_matrix", F16, N=8, C=150, S=(128, 128))
    yield _sized("box_iou", F32, B=(8,), P=300, G=100)
    yield _sized("greedy_match", F32, B=16, P=25200, G=40)
    yield _sized("detection_loss", BF16, B=16, P=900, G=100, wide=("boxes", "truth", "mask"))
    yield _sized("yolo_bce", F16, C=91, N=201600)


def _others() -> Iterator[Entry]:
    yield _sized("adam", BF16, S=(50257, 768))
    yield _sized("adam", F32, S=(1001,))
    yield _sized("dropout_add", BF16, B=(32, 512), D=768, wide=("bias",))
    yield _sized("embedding_bag", F32, V=100000, D=64, B=(8192,), L=20)
    yield _sized("mse_loss", BF16, S=(256, 4, 64, 64), wide=("target",))
    yield _sized("rope", BF16, N=8, T=2048, H=32, D=48, wide=("cos", "sin"))
    yield _sized("soft_margin_loss", F32, {"reduction": "sum"}, S=(4096, 1001))
    yield _sized("swiglu", F16, B=(2048,), D=14336)


def _huge() -> Iterator[Entry]:
    """Here x has under 2^31 elements, just that many, and more."""
    return (_sized("linear", BF16, B=(count,), K=131072, N=256) for count in (16256, 16384, 16512))


def entries() -> list[Entry]:
    """The huge ones come last, since a slow kernel there can use up a run's time."""
    return [*_convolutions(), *_linear(), *_along_rows(), *_images(), *_others(), *_huge()]
