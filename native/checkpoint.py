"""Reads a published checkpoint strictly: a missing, extra or misshapen tensor is named."""

from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np
import safetensors

from earful.native.arrays import Floats
from earful.native.errors import ModelError

T = TypeVar("T")


def read_json(path: Path, schema: type[T]) -> T:
    try:
        return msgspec.json.decode(path.read_bytes(), type=schema)
    except (OSError, msgspec.DecodeError) as error:
        raise ModelError(f"cannot use {path}: {error}") from error


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        import ml_dtypes  # noqa: F401  (teaches numpy bfloat16; too slow an import for a warm start)

        self.folder = folder
        self._files: dict[str, Path] = {}
        self._taken: set[str] = set()
        for path in sorted(folder.glob("*.safetensors")):
            try:
                with safetensors.safe_open(path, "numpy") as file:
                    self._files |= dict.fromkeys(file.keys(), path)
            except safetensors.SafetensorError as error:
                raise ModelError(f"{path} is damaged ({error}): download it again") from error
        if not self._files:
            raise ModelError(f"{folder} has no .safetensors weights")

    def take(self, name: str, *shape: int) -> Floats:
        if name not in self._files:
            raise ModelError(f"the weights in {self.folder} lack the tensor {name}")
        # Opened anew each time, or the whole mapped file would become resident.
        with safetensors.safe_open(self._files[name], "numpy") as file:
            tensor: Floats = file.get_tensor(name).astype(np.float32)
        if tensor.shape != shape:
            raise ModelError(f"the tensor {name} in {self.folder} has shape {tensor.shape}, not {shape}")
        if not np.isfinite(tensor).all():
            raise ModelError(f"the tensor {name} in {self.folder} holds NaN or infinity")
        self._taken.add(name)
        return tensor

    def expect_no_more(self, *, unused: tuple[str, ...] = ()) -> None:
        """`unused` lists the endings of names that the model has no need for."""
        extra = sorted(name for name in self._files.keys() - self._taken if not name.endswith(unused))
        if extra:
            raise ModelError(f"the weights in {self.folder} have an unexpected tensor, {extra[0]}")
