"""Fetches models from huggingface.co."""

import hashlib
from pathlib import Path
from typing import NamedTuple

from earful.native.errors import ModelError

SPARE_COPIES = "model.fp32*"  # Whisper large-v3 has its weights again, at twice the size


class PinnedFile(NamedTuple):
    name: str
    size: int
    sha256: str


def fetch(repository: str, revision: str, pinned: PinnedFile, folder: Path) -> None:
    """Leaves the verified file in `folder`, going on from where an interrupted run stopped."""
    # hf_hub_download starts again from zero in a new process; this layer under it resumes.
    from huggingface_hub.file_download import hf_hub_url, http_get

    path = folder / pinned.name
    if path.exists() and _matches(path, pinned):
        return
    unfinished = folder / f"{pinned.name}.part"
    url = hf_hub_url(repository, pinned.name, revision=revision)
    with unfinished.open("ab") as file:
        if file.tell() > pinned.size:
            file.truncate(file.seek(0))
        try:
            http_get(url, file, resume_size=file.tell(), expected_size=pinned.size, displayed_filename=pinned.name)
        except Exception as error:  # the HTTP client, and so its errors, vary with the library's version
            cause = " ".join(str(error).split())
            raise ModelError(f"cannot download {url} ({cause}): check the network, and run again to resume") from error
    if not _matches(unfinished, pinned):
        unfinished.unlink()
        raise ModelError(f"the download of {url} has the wrong checksum: run again")
    unfinished.replace(path)


def fetch_unchecked(repository: str, revision: str, wanted: list[str]) -> Path:
    """For a model with no known checksums: its folder in the hub's own cache. `wanted` may hold wildcards."""
    from huggingface_hub import snapshot_download

    try:
        folder = Path(
            snapshot_download(repository, revision=revision, allow_patterns=wanted, ignore_patterns=SPARE_COPIES)
        )
    except Exception as error:  # as above
        cause = " ".join(str(error).split())
        raise ModelError(
            f"cannot download {repository} ({cause}): check the network, or give a local folder"
        ) from error
    if missing := [name for name in wanted if not any(folder.glob(name))]:
        raise ModelError(
            f"{repository} has no {missing[0]}: convert it to the layout of transformers, and give that folder"
        )
    return folder


def _matches(path: Path, pinned: PinnedFile) -> bool:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == pinned.sha256
