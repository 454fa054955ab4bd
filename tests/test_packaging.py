"""A wheel and a git URL both give an Earful that works away from the checkout."""

import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest
from speech import words

ROOT = Path(__file__).parent.parent


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_transcribes(tmp_path, source):
    target = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run("git", "clone", "-q", ROOT, tmp_path / "clone")
        run(sys.executable, "-m", "build", "--outdir", tmp_path, tmp_path / "clone")  # by way of an sdist
        (target,) = tmp_path.glob("earful-*-abi3-*.whl")
        names = zipfile.ZipFile(target).namelist()
        assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {"earful"}
        tracked = run("git", "ls-files", "native/*.py", "stages", "pipeline", "demos/captions", cwd=tmp_path / "clone")
        assert {f"earful/{name}".replace("pipeline/earful/", "") for name in tracked.split()} <= set(names)
    venv.create(tmp_path / "env", symlinks=True)
    python = tmp_path / "env/bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-compile", target)
    site = Path(sysconfig.get_path("purelib", vars={"base": tmp_path / "env"}))
    text = run(tmp_path / "env/bin/earful", "transcribe", site / "earful/demos/sample.ogg", cwd=tmp_path)
    assert words(text)[:8] == words("These words appear while they are being spoken")
    assert not (site / "torch").exists()
