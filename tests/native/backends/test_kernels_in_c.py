"""kernel_check.c under the sanitisers, and on an emulated Arm CPU."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests import ROOT
from tests.support.kernels import AVAILABLE

SOURCES = ROOT / "native/backends/cpu/csrc"


def check_in_c(tmp_path, compiler, flags, runner, names):
    warnings = ["-std=gnu11", "-Wall", "-Wextra", "-Werror", "-fno-math-errno", "-ffp-contract=fast"]
    sources = [Path(__file__).with_name("kernel_check.c"), *SOURCES.glob("*.c")]
    subprocess.run([compiler, *warnings, *flags, "-I", SOURCES, *sources, "-lm", "-o", tmp_path / "check"], check=True)
    result = subprocess.run([*runner, tmp_path / "check", *names], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("".join(f"{name}: 0 failures\n" for name in names), "")


def test_kernels_under_the_sanitisers(tmp_path):
    """Optimising the instrumented kernels takes far longer than running them."""
    flags, names = ["-O0", "-fsanitize=address,undefined"], [name for name in AVAILABLE if name != "ggml"]
    if "avx512" in names:  # the sanitisers cannot see what real tiles read and write
        flags += ["-include", Path(__file__).with_name("emulated_tiles.h")]
        names = list(dict.fromkeys(["amx", *names]))
    check_in_c(tmp_path, "cc", flags, [], names)


@pytest.mark.skipif(
    not all(map(shutil.which, ["aarch64-linux-gnu-gcc", "qemu-aarch64"])), reason="needs qemu and a cross compiler"
)
def test_neon_under_qemu(tmp_path):
    check_in_c(tmp_path, "aarch64-linux-gnu-gcc", ["-O3", "-static"], ["qemu-aarch64", "-cpu", "neoverse-n1"], ["neon"])
    older = subprocess.run(
        ["qemu-aarch64", "-cpu", "cortex-a53", tmp_path / "check", "neon"], capture_output=True, text=True
    )
    assert older.stdout == "neon is not available\n"
