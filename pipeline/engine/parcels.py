"""Batches of steps and outputs on their way between processes. Pickling each array would cost more than a GPU does."""

import mmap
import os
import socket
import tempfile
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from earful.native.arrays import Floats, join
from earful.native.model import CtcFrames, Output, Step

ROOM = 256 << 20  # bytes, which take no memory until they are written


class Tray:
    """Memory that two processes share, for the features of one batch."""

    def __init__(self, descriptor: int) -> None:
        self._floats: Floats = np.frombuffer(mmap.mmap(descriptor, ROOM), np.float32)

    @staticmethod
    def offer(peer: socket.socket) -> "Tray":
        in_memory = hasattr(os, "memfd_create")
        with os.fdopen(os.memfd_create("earful"), "w+b") if in_memory else tempfile.TemporaryFile() as file:
            file.truncate(ROOM)
            socket.send_fds(peer, [b"."], [file.fileno()])
            return Tray(file.fileno())

    @staticmethod
    def accept(peer: socket.socket) -> "Tray":
        (descriptor,) = socket.recv_fds(peer, 1, 1)[1]
        with os.fdopen(descriptor, "r+b"):
            return Tray(descriptor)

    def put(self, steps: Sequence[Step]) -> list[tuple[Any, ...]]:
        """Each step, with the shape of its features in their place."""
        if (size := sum(step.features.size for step in steps)) > len(self._floats):
            return [tuple(step) for step in steps]
        join([step.features for step in steps], self._floats[:size])
        return [(step.features.shape, *step[1:]) for step in steps]

    def take(self, sent: Sequence[tuple[Any, ...]]) -> list[Step]:
        """A whole turn's features last until the next `put`. A live step's are copied, for its state may keep them."""
        steps, end = [], 0
        for features, state, *rest in sent:
            if isinstance(features, tuple):
                features = self._floats[end : (end := end + features[0] * features[1])].reshape(features)
            steps.append(Step(features if state is None else features.copy(), state, *rest))
        return steps


class _Columns(NamedTuple):
    firsts: list[int]
    lengths: list[int]
    arrays: list[Any]
    rivals: list[Any]
    doubts: list[int | None]


def packed(outputs: Sequence[Any]) -> Any:
    if not isinstance(outputs[0], CtcFrames):
        return outputs
    firsts, *arrays, rivals, doubts = zip(*outputs, strict=True)
    return _Columns(
        list(firsts), list(map(len, arrays[0])), list(map(np.concatenate, arrays)), list(rivals), list(doubts)
    )


def unpacked(sent: Any) -> list[Output | Exception]:
    if not isinstance(sent, _Columns):
        return list(sent)
    spans = [slice(*ends) for ends in pairwise(accumulate(sent.lengths, initial=0))]
    arrays = ([array[span] for span in spans] for array in sent.arrays)
    return list(map(CtcFrames._make, zip(sent.firsts, *arrays, sent.rivals, sent.doubts, strict=True)))
