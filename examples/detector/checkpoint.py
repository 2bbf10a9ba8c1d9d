"""Checkpoints as safetensors: each layer under its PyTorch name, and Adam's state."""

import os
from pathlib import Path

import numpy as np
import safetensors.numpy

from examples.detector.frames import FileError
from examples.detector.models import Settings
from examples.detector.trainer import State, first_state


def _tensors(settings: Settings, state: State, epochs: int) -> dict[str, np.ndarray]:
    adam = {"adam.m": state.m, "adam.v": state.v, "adam.step": state.step}
    return settings.split(state.weights) | adam | {"epochs": np.array(epochs, np.int32)}


def check_writable(path: Path) -> None:
    """Before training, so that none is lost."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(path, f"its folder cannot be made: {error.strerror}") from error
    if not os.access(path.parent, os.W_OK):
        raise FileError(path, "its folder cannot be written to")


def save(path: Path, settings: Settings, state: State, epochs: int) -> None:
    """The file is replaced by a rename, so it is always whole: the old one or the new one."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.draft")
    try:
        with draft.open("wb") as file:
            file.write(safetensors.numpy.save(_tensors(settings, state, epochs)))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise FileError(path, error) from error
    finally:
        draft.unlink(missing_ok=True)


def load(path: Path, settings: Settings) -> tuple[State, int]:
    """Also gives the number of epochs that are done."""
    try:
        found = safetensors.numpy.load(path.read_bytes())
    except OSError as error:
        raise FileError(path, error) from error
    except (safetensors.SafetensorError, KeyError) as error:  # the second is for a dtype that NumPy lacks
        raise FileError(path, f"it is not a whole checkpoint: {error}") from error
    for name, like in _tensors(settings, first_state(settings), 0).items():
        if name not in found or (found[name].shape, found[name].dtype) != (like.shape, like.dtype):
            model = f"--model {settings.model}" + f" --max-boxes {settings.max_boxes}" * (settings.model == "big")
            raise FileError(path, f"it is no checkpoint of {model}, which needs {name} as {like.dtype}{[*like.shape]}")
    return State(settings.join(found), found["adam.m"], found["adam.v"], found["adam.step"]), int(found["epochs"])
