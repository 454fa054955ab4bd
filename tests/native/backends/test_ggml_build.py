"""The right build of ggml is found, and one that would crash the process is named before it runs."""

import os
import platform
import shutil
import subprocess
import sys

import pytest

from earful.native import bundle
from earful.native.backends import ggml, ggml_files
from earful.native.errors import ModelError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def complaint(*launcher, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "OPENBLAS_CORETYPE"} | variables
    command = [*launcher, sys.executable, "-m", "earful", "models"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1), result.stderr
    return result.stderr


@pytest.mark.parametrize(
    ("source", "found"), [('char *ggml_version(void) { return "0.9.4"; }', "0.9.4"), ("int older;", "an older")]
)
def test_another_version(source, found, tmp_path):
    (tmp_path / "ggml/lib").mkdir(parents=True)
    (tmp_path / "ggml/__init__.py").touch()
    build = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "ggml/lib/libggml.so"]
    subprocess.run(build, input=source, text=True, check=True)
    message = complaint(PYTHONPATH=str(tmp_path))
    assert f"loads {found}" in message and f"ggml-python=={ggml_files.VERSION}" in message


@pytest.mark.skipif(platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu on x86")
def test_a_build_for_a_newer_cpu():
    if not ggml.lib.ggml_cpu_has_avx2():
        pytest.skip("this ggml runs on any CPU")
    assert "built for a CPU with AVX, AVX2" in complaint("qemu-x86_64", "-cpu", "Nehalem")


@pytest.mark.parametrize(
    ("features", "installed", "chosen"),
    [
        ("", "", "cpu"),
        ("AVX", "", "cpu"),
        ("AVX AVX2 F16C FMA3 AVX512F", "", "cpu-avx-avx2-f16c-fma"),
        ("AVX AVX2 F16C FMA3 AVX512F AVX512VNNI", "", "cpu-avx-avx2-f16c-fma-avx512-avx512_vnni"),
        ("", "cpu", "cpu"),
        ("", "cpu vulkan", "lib"),
    ],
)
def test_a_wheel_uses_its_best_build_unless_one_for_a_gpu_is_installed(
    features, installed, chosen, tmp_path, monkeypatch
):
    for instructions in bundle.X86_BUILDS:
        (tmp_path / bundle.folder_name(instructions)).mkdir()
    (tmp_path / "lib").mkdir()
    for back_end in installed.split():
        (tmp_path / f"lib/libggml-{back_end}.so").touch()
    cpu = {feature: feature in features.split() for feature in ggml_files.INSTRUCTIONS.values()}
    monkeypatch.setattr(ggml_files, "__cpu_features__", cpu)
    monkeypatch.setattr(ggml_files, "BUNDLED", tmp_path)
    monkeypatch.setattr(ggml_files, "_installed", lambda: tmp_path / "lib" if installed else None)
    assert ggml_files.find() == tmp_path / chosen / "libggml.so"


@pytest.mark.parametrize(("in_wheel", "advice"), [(True, "pip uninstall ggml-python"), (False, "--force-reinstall")])
def test_a_gpu_build_that_does_not_load_says_how_to_go_back(in_wheel, advice, tmp_path, monkeypatch):
    if in_wheel:
        (tmp_path / "cpu").mkdir()
    monkeypatch.setattr(ggml_files, "BUNDLED", tmp_path)
    monkeypatch.setattr(ggml, "PATH", str(tmp_path / "libggml.so"))
    with pytest.raises(ModelError, match=advice):
        ggml._open()
