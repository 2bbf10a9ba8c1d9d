"""The commands that install what is missing. They name the packages themselves, for this machine's CUDA."""

import contextlib
import ctypes
import importlib.metadata

_OLDEST, _NEWEST = 12, 13
_TIED_TO_CUDA = ("cuda-bindings", "nvidia-cuda-runtime-cu12")  # PyTorch brings these, and pins them


def cuda_major() -> int:
    """The newest major version of CUDA that the driver runs and that suits the installed packages."""
    limits = [_NEWEST]
    for package in _TIED_TO_CUDA:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            limits.append(int(importlib.metadata.version(package).partition(".")[0]))
    with contextlib.suppress(OSError, AttributeError):
        version = ctypes.c_int()
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
        limits.append(version.value // 1000 or _NEWEST)
    return max(min(limits), _OLDEST)


def command(*packages: str) -> str:
    major = cuda_major()
    spelled = {
        "cuda-bindings": f"'cuda-bindings=={major}.*'",
        "cuda-toolkit": f"'cuda-toolkit[nvrtc,cudart]=={major}.*'",
        "torch": "torch" + " --index-url https://download.pytorch.org/whl/cu126" * (major == 12),
    }
    return " ".join(["pip install", *(spelled.get(package, package) for package in packages)])
