"""Where the arrays live, and which target runs the specs."""

import importlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import codegen

SPECS = Path(__file__).parent / "specs"
TARGETS = {name: name for name in ("numpy", "triton", "cuda", "wgsl", "glsl")} | {"ndarray": "numpy", "wgpu": "wgsl"}


@dataclass(frozen=True)
class Backend:
    """Holds NumPy arrays."""

    target: str = "numpy"
    emulate: bool = False

    def load(self, name: str) -> Any:
        """One of the example's specs, or else a shipped one."""
        own = SPECS / f"{name}.yaml"
        return codegen.load(own if own.exists() else name, self.target, emulate=self.emulate)

    def put(self, array: Any) -> Any:
        """A copy on the device. The host does not wait for it."""
        return np.array(array)

    def get(self, array: Any) -> Any:
        """A copy on the host, once the device has caught up."""
        return np.array(array)


class TorchBackend(Backend):
    def put(self, array: Any) -> Any:
        import torch

        tensor = torch.from_numpy(np.array(array))
        return tensor if self.emulate else tensor.pin_memory().cuda(non_blocking=True)

    def get(self, array: Any) -> Any:
        return np.array(array.cpu().numpy())


class CupyBackend(Backend):
    def put(self, array: Any) -> Any:
        return importlib.import_module("cupy").array(array)

    def get(self, array: Any) -> Any:
        return array.get()


def open_backend(name: str, emulate: bool = False) -> Backend:
    """Triton and CUDA take PyTorch's arrays if it finds a GPU, and else CuPy's."""
    target = TARGETS[name]
    if emulate or target not in ("triton", "cuda"):
        return Backend(target, emulate)
    for library, backend in (("torch", TorchBackend), ("cupy", CupyBackend)):
        try:
            if importlib.import_module(library).cuda.is_available():
                return backend(target)
        except (ImportError, RuntimeError):  # CuPy raises the second where the driver is missing
            continue
    raise codegen.UnavailableError(f"--backend {name} needs an NVIDIA GPU, and PyTorch or CuPy built for CUDA")
