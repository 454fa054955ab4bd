"""Decodes audio and video files, and pipes, in flat memory."""

import io
import shutil
import tempfile
from collections.abc import Generator, Iterator
from contextlib import ExitStack, suppress

import av
import numpy as np

from earful.native.arrays import Floats
from earful.native.errors import AudioError
from earful.native.model import SAMPLE_RATE
from earful.stages.options import HIGHEST_RATE, LOWEST_RATE
from earful.stages.pcm import Resampler, to_mono

# A playlist or a concat list would otherwise make FFmpeg open the files and URLs that it names.
NOTHING_ELSE = {"protocol_whitelist": "none"}
LONG_WAV_PACKETS = {"max_size": "32768"}  # bytes
# Formats whose headers state an exact length. Others' lengths are guessed from a bit rate.
EXACT_LENGTHS = ("flac", "mov", "matroska", "aiff")
# Programs that write WAV to a pipe leave zero or one of the largest numbers as its length.
NO_WAV_LENGTH = range(0x7FF00000, 1 << 32)
LARGEST_OGG_PAGE = 65_307
SHORTEST_GATHER = 0.25  # seconds; smaller blocks are for live audio, which must not wait
MISSING_SECONDS = 0.25  # more than codec delay and padding explain


class Media:
    """`seconds` is the length that the header states, if any."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._file = file
        self.stored = file.seekable()  # and not arriving through a pipe
        self.seconds: float | None = None

    def blocks(self, size: int) -> Generator[Floats]:
        """16 kHz mono, `size` samples at a time. Damage raises AudioError after all that is readable."""
        held: list[Floats] = []
        count, problem = 0, None
        try:
            for samples in self._decode(size / SAMPLE_RATE / 2):
                held.append(samples)
                count += len(samples)
                if count >= size:
                    joined, count = np.concatenate(held), count % size
                    yield from joined[: len(joined) - count].reshape(-1, size)
                    held = [joined[len(joined) - count :]]
        except AudioError as error:
            problem = error
        if count:
            yield np.concatenate(held)
        if problem:
            raise problem

    def _decode(self, gather: float) -> Iterator[Floats]:
        head = self._file.peek(4096)[:4096]
        if not head:
            raise AudioError("it is empty")
        with ExitStack() as stack:
            file: io.BufferedIOBase = self._file
            if head[4:8] == b"ftyp" and b"moov" not in head and not file.seekable():
                file = stack.enter_context(tempfile.TemporaryFile())  # this MP4's index is at its end
                shutil.copyfileobj(self._file, file)
                file.seek(0)
            try:
                source = file if file.seekable() else _Pipe(self._file)
                options = NOTHING_ELSE | (LONG_WAV_PACKETS if self.stored and head.startswith(b"RIFF") else {})
                container = stack.enter_context(
                    av.open(source, "r", container_options=options, metadata_errors="replace")
                )
            except (av.FFmpegError, OSError) as error:
                raise AudioError("it is not audio or video in a known format, or it is cut short") from error
            stream = container.streams.best("audio")
            if not isinstance(stream, av.AudioStream) or stream.codec_context is None:
                raise AudioError("it has no audio track that can be decoded")
            if stream.duration and stream.time_base:
                self.seconds = float(stream.duration * stream.time_base)
            elif container.duration and len(container.streams) == 1:
                self.seconds = container.duration / av.time_base - float(
                    (stream.start_time or 0) * (stream.time_base or 0)
                )
            decoded = 0
            for samples in _samples(container, stream, gather):
                decoded += len(samples)
                yield samples
            seconds = decoded / SAMPLE_RATE
            exact = container.format.name.startswith(EXACT_LENGTHS) or b"Xing" in head or b"Info\0" in head
            short = exact and seconds < (self.seconds or 0) * 0.98 - MISSING_SECONDS
            if short or _is_cut_short(head, file):
                raise AudioError(f"it is truncated: the audio stops at {seconds:.1f} s, before its stated end")
            if not decoded:
                raise AudioError("it holds no audio samples")


class _Pipe:
    """Returns what has arrived, where a buffered read would wait for a full buffer."""

    def __init__(self, file: io.BufferedReader) -> None:
        self.read = file.read1


def _is_cut_short(head: bytes, file: io.BufferedIOBase) -> bool:
    """For WAV and Ogg, FFmpeg quietly takes the length from what is there."""
    if not file.seekable():
        return False
    size = file.seek(0, io.SEEK_END)
    if head.startswith(b"RIFF"):
        stated = int.from_bytes(head[4:8], "little")
        return stated not in NO_WAV_LENGTH and size < stated - 64
    if head.startswith(b"OggS"):
        file.seek(max(0, size - LARGEST_OGG_PAGE))
        page = b"OggS\0" + file.read().rpartition(b"OggS\0")[2]
        return len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])
    return False


def _samples(container: "av.container.InputContainer", stream: av.AudioStream, gather: float) -> Iterator[Floats]:
    """A codec's frames are short, and each costs Python, so they are converted up to `gather` seconds at a time."""
    resampler, shape, lost = Resampler(SAMPLE_RATE), None, 0.0
    packer: av.AudioResampler | None = None

    def convert(frame: av.AudioFrame | None) -> Iterator[Floats]:
        """None gives all that is held."""
        for packed in packer.resample(frame) if packer else ():
            yield resampler.push(to_mono(packed.to_ndarray().reshape(packed.samples, -1)))
        if frame is None:
            yield resampler.drain()

    try:
        for packet in container.demux(stream):
            try:
                frames = packet.decode()
            except av.InvalidDataError:  # tags between or after MP3 frames are ordinary
                lost += float((packet.duration or 0) * (stream.time_base or 0))
                continue
            for frame in frames:
                assert isinstance(frame, av.AudioFrame)
                if shape != (shape := (frame.sample_rate, frame.layout.name, frame.format.name)):
                    yield from convert(None)
                    if not LOWEST_RATE <= frame.sample_rate <= HIGHEST_RATE:
                        raise AudioError(
                            f"its sample rate, {frame.sample_rate} Hz, is outside {LOWEST_RATE} to {HIGHEST_RATE}"
                        )
                    size = round(min(gather, 1) * frame.sample_rate) if gather > SHORTEST_GATHER else None
                    resampler = Resampler(frame.sample_rate)
                    packer = av.AudioResampler("flt", frame_size=size, threads=1)
                yield from convert(frame)
    except av.FFmpegError as error:
        with suppress(av.FFmpegError):
            yield from convert(None)
        raise AudioError(f"it is damaged or truncated ({error.strerror})") from error
    yield from convert(None)
    if lost > MISSING_SECONDS:
        raise AudioError(f"it is damaged: {lost:.1f} s of it could not be decoded")
