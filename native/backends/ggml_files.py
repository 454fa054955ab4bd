"""Finds ggml's library: among the builds that a wheel brings (see native/bundle.py), or in the ggml-python package."""

import importlib.util
import sys
from pathlib import Path

from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

from earful.native.errors import ModelError

VERSION = "0.0.45"  # of ggml-python
REINSTALL = f"pip install --force-reinstall --no-deps --no-cache-dir ggml-python=={VERSION}"
BUNDLED = Path(__file__).parent / "ggml_builds"  # a folder for each build, named by the instructions that it needs
LIBRARY = "libggml.dylib" if sys.platform == "darwin" else "libggml.so"
GPU_BACK_ENDS = ("cuda", "metal", "vulkan")
# What a build of ggml may need of an x86 CPU: its name for each, and numpy's.
INSTRUCTIONS = {
    "avx": "AVX",
    "avx2": "AVX2",
    "f16c": "F16C",
    "fma": "FMA3",
    "avx512": "AVX512F",
    "avx512_vbmi": "AVX512VBMI",
    "avx512_vnni": "AVX512VNNI",
    "avx512_bf16": "AVX512BF16",
}


def absent_instructions() -> list[str]:
    return [name for name, feature in INSTRUCTIONS.items() if not __cpu_features__.get(feature, True)]


def find() -> Path:
    """The package comes first only for a GPU, since another program may have installed any version of it."""
    installed, bundled = _installed(), _bundled()
    for_gpu = installed and any(any(installed.glob(f"libggml-{name}.*")) for name in GPU_BACK_ENDS)
    if not (folder := installed if for_gpu else bundled or installed):
        raise ModelError(f"ggml is not installed: {REINSTALL}")
    return folder / LIBRARY


def back_to_cpu() -> str:
    """The command that undoes the installation of a GPU build."""
    return "pip uninstall ggml-python" if _bundled() else REINSTALL


def _installed() -> Path | None:
    # Importing the package would spend 0.1 s on ctypes bindings that we do not use.
    spec = importlib.util.find_spec("ggml")
    return Path(spec.origin).parent / "lib" if spec and spec.origin else None


def _bundled() -> Path | None:
    absent = set(absent_instructions())
    usable = [folder for folder in BUNDLED.glob("cpu*") if absent.isdisjoint(folder.name.split("-"))]
    return max(usable, key=lambda folder: folder.name.count("-"), default=None)
