"""A WebGPU device through `wgpu`: host arrays go in, one shader is dispatched, and what it wrote comes back."""

import contextlib
import functools
import importlib
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from codegen.backends.shaders.dialects import DIALECTS, GLSL, Dialect
from codegen.backends.shaders.interface import MOST_STORAGE_BUFFERS, MOST_WORKGROUPS, Binding
from codegen.errors import UnavailableError
from codegen.reference import Array
from codegen.runtime.executors.interface import KernelFault
from codegen.schedule.targets import UnsupportedError

# WebGPU's defaults, so that what runs here runs in a browser. Buffers may be as large as the adapter allows.
_LIMITS = {
    "max-storage-buffers-per-shader-stage": MOST_STORAGE_BUFFERS,
    "max-compute-invocations-per-workgroup": 256,
    "max-compute-workgroup-size-x": 256,
    "max-compute-workgroup-storage-size": 16384,
    "max-compute-workgroups-per-dimension": MOST_WORKGROUPS,
}
_NO_ADAPTER = "WebGPU finds no {}adapter; Debian's mesa-vulkan-drivers has one that runs on the CPU"

# Mesa's llvmpipe gives a thread 65,535 turns for all its loops together, and then silently ends each after one turn.
_LOOPS_STILL_RUN = """\
fn loops_still_run_() -> bool {
  var trace: i32 = 0;
  for (var turn: i32 = 0; turn < args.zero + 2; turn++) { trace = trace * 3 + 1; }
  return trace == 4;
}
"""


def import_wgpu() -> Any:
    try:
        import wgpu
    except ImportError:
        raise UnavailableError("running shaders needs wgpu: pip install wgpu") from None
    return wgpu


@functools.cache
def device(*, software: bool, timed: bool = False) -> "Device":
    """Unless `software` is asked for, the best adapter that there is, which may be the software one too."""
    with contextlib.suppress(ImportError):  # Triton and Mesa each bring an LLVM; Triton crashes if it is second
        importlib.import_module("triton")
    wgpu = import_wgpu()
    try:
        adapter = wgpu.gpu.request_adapter_sync(power_preference="high-performance", force_fallback_adapter=software)
    except RuntimeError as error:
        raise UnavailableError(_NO_ADAPTER.format("software " * software)) from error
    return Device(adapter, timed)


def require_gpu() -> "Device":
    if (best := device(software=False)).is_software:
        raise UnavailableError(f"WebGPU finds no GPU, only the software adapter {best.name}")
    return best


def starts(bindings: Sequence[Binding], tensors: Mapping[str, Array]) -> dict[str, int]:
    """Where `Device.dispatch` puts each tensor in its buffer."""
    found: dict[str, int] = {}
    for binding in bindings:
        sizes = [tensors[name].size for name in binding.tensors]
        found |= {name: sum(sizes[:at]) for at, name in enumerate(binding.tensors)}
    return found


def compiler(target: str) -> object:
    """The path of glslang for GLSL, or the `wgpu` module for WGSL. Raises UnavailableError if that is missing."""
    return _glslang() if DIALECTS[target] is GLSL else import_wgpu()


def _glslang() -> str:
    if not (path := shutil.which("glslangValidator")):
        raise UnavailableError("the glsl target needs glslangValidator: apt install glslang-tools")
    return path


def spirv(glsl: str) -> bytes:
    """Compiles GLSL with glslang, since wgpu's own reader of GLSL lacks atomics, and makes barriers too weak."""
    with tempfile.TemporaryDirectory() as folder:
        binary = Path(folder) / "shader.spv"
        command = [_glslang(), "-V", "--stdin", "-S", "comp", "-o", str(binary)]
        done = subprocess.run(command, input=glsl, capture_output=True, text=True, check=False)
        if done.returncode:
            raise KernelFault(f"glslang refused a shader: {done.stdout}")
        return binary.read_bytes()


def _watching_loops(dialect: Dialect, text: str, binding: int) -> str:
    """The shader, with one more buffer in which it says whether its loops were cut short."""
    main = text.rindex("\n" + dialect.main.partition("{")[0])
    flag = dialect.storage[True].format(binding=binding, name="cut_short_", type=dialect.types["int32"])
    body = text[main:].rstrip().removesuffix("}")
    ending = "  if (!loops_still_run_()) { cut_short_[0] = 1; }\n}\n"
    return f"{text[:main]}\n{flag}\n{dialect.translate(_LOOPS_STILL_RUN)}{body}{ending}"


class Device:
    def __init__(self, adapter: Any, timed: bool = False) -> None:
        """A `timed` one has timestamp queries, and room for one buffer besides a shader's own."""
        self.name: str = adapter.info["device"]
        self.backend: str = adapter.info["backend_type"]
        self.is_software: bool = adapter.info["adapter_type"] == "CPU"
        self._cuts_loops = "llvmpipe" in self.name
        limits = {**_LIMITS, "max-storage-buffers-per-shader-stage": MOST_STORAGE_BUFFERS + (self._cuts_loops or timed)}
        if timed and "timestamp-query" not in adapter.features:
            raise UnavailableError(f"{self.name} has no timestamp queries, so its shaders cannot be timed")
        self._wgpu = import_wgpu()
        self.raw = adapter.request_device_sync(required_features=["timestamp-query"] * timed, required_limits=limits)
        self._lock = threading.Lock()
        self.pipeline = functools.lru_cache(maxsize=512)(self._compile)

    def _compile(self, target: str, text: str, written: tuple[bool, ...]) -> tuple[Any, Any]:
        kinds = ["uniform", *("storage" if each else "read-only-storage" for each in written)]
        entries = [{"binding": at, "visibility": "COMPUTE", "buffer": {"type": kind}} for at, kind in enumerate(kinds)]
        text = _watching_loops(DIALECTS[target], text, len(written)) if self._cuts_loops else text
        code = spirv(text) if DIALECTS[target] is GLSL else text
        try:
            module = self.raw.create_shader_module(code=code)
            group = self.raw.create_bind_group_layout(entries=entries)
            layout = self.raw.create_pipeline_layout(bind_group_layouts=[group])
            compute = {"module": module, "entry_point": "main"}
            return self.raw.create_compute_pipeline(layout=layout, compute=compute), group
        except self._wgpu.GPUError as error:
            raise KernelFault(f"wgpu refused a {target} shader: {error}") from error

    def dispatch(
        self,
        target: str,
        text: str,
        bindings: Sequence[Binding],
        tensors: Mapping[str, Array],
        uniforms: bytes,
        grid: Sequence[int],
    ) -> dict[str, Array]:
        """Each tensor is a flat array of its binding's element type. Gives new arrays for those that are written."""
        contents = [self._joined(binding, tensors) for binding in bindings] + [np.zeros(1, np.int32)] * self._cuts_loops
        written = (*(binding.written for binding in bindings), *[True] * self._cuts_loops)
        with self._lock:
            results = self._submit(*self.pipeline(target, text, written), uniforms, contents, written, grid)
        if self._cuts_loops and results[-1][0]:
            raise UnavailableError(
                f"the software adapter {self.name} stops a thread after 65,535 turns of its loops, and this call "
                "needs more; use smaller sizes, or a GPU"
            )
        places = starts(bindings, tensors)
        return {
            name: result[places[name] :][: tensors[name].size]
            for binding, result in zip(bindings, results, strict=False)
            for name in binding.tensors * binding.written
        }

    def require_room(self, what: str, size: int) -> None:
        most = min(self.raw.limits["max-storage-buffer-binding-size"], self.raw.limits["max-buffer-size"])
        if size > most:
            raise UnsupportedError(f"{what} takes {size:,} bytes, but {self.name} can bind only {most:,} at once")

    def _joined(self, binding: Binding, tensors: Mapping[str, Array]) -> Array:
        parts = [tensors[name] for name in binding.tensors]
        size = sum(part.nbytes for part in parts)
        self.require_room(" with ".join(binding.tensors), size)
        return np.concatenate(parts) if size else np.zeros(1, binding.element)  # no buffer may be empty

    def _submit(
        self,
        pipeline: Any,
        layout: Any,
        uniforms: bytes,
        contents: Sequence[Array],
        written: Sequence[bool],
        grid: Sequence[int],
    ) -> list[Array]:
        device, padded = self.raw, uniforms + bytes(-len(uniforms) % 16)
        buffers = [device.create_buffer_with_data(data=padded, usage="UNIFORM")]
        buffers += [device.create_buffer_with_data(data=content, usage="STORAGE|COPY_SRC") for content in contents]
        entries = [{"binding": at, "resource": {"buffer": buffer}} for at, buffer in enumerate(buffers)]
        encoder = device.create_command_encoder()
        compute = encoder.begin_compute_pass()
        compute.set_pipeline(pipeline)
        compute.set_bind_group(0, device.create_bind_group(layout=layout, entries=entries))
        compute.dispatch_workgroups(*grid)
        compute.end()
        device.queue.submit([encoder.finish()])
        return [
            np.frombuffer(device.queue.read_buffer(buffer), content.dtype) if is_written else content
            for buffer, content, is_written in zip(buffers[1:], contents, written, strict=True)
        ]
