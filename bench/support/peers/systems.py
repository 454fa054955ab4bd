"""Each recogniser of bench/speed/peers.py behind one interface. A peer is imported only in the process that runs it."""

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

from bench.support.peers import engines

RATE = 16_000


class Show(Protocol):
    """Takes a stream's whole text: what is final, what is settled after that, and the guess after that."""

    def __call__(self, final: str, settled: str = "", tentative: str = "") -> None: ...


Send = Callable[[bytes], Awaitable[None]]


@dataclass(frozen=True)
class Loaded:
    """`stream` takes 16-bit audio. Leaving it ends the audio, and waits for the last text."""

    transcribe: Callable[[Path, Any], Awaitable[str]] | None = None
    stream: Callable[[Show], contextlib.AbstractAsyncContextManager[Send]] | None = None


@dataclass(frozen=True)
class Setup:
    weights: list[str]
    threads: int
    warm_up: Path
    exits: contextlib.AsyncExitStack


def _files_only(run: Callable[[Any], str]) -> Loaded:
    async def transcribe(path: Path, samples: Any) -> str:
        return run(samples)

    return Loaded(transcribe)


async def earful(setup: Setup) -> Loaded:
    model = import_module("earful").Recognizer(setup.weights[0], device="cpu", threads=setup.threads)
    recognizer = await setup.exits.enter_async_context(model)

    async def transcribe(path: Path, samples: Any) -> str:
        return str((await recognizer.transcribe(path)).text)

    async def read(events: Any, show: Show) -> None:
        final = settled = ""
        async for event in events:
            if event.type == "partial":
                settled += event.append
                show(final, settled, event.tentative)
            elif event.type == "final":
                final, settled = f"{final} {event.text}", ""
                show(final)

    @contextlib.asynccontextmanager
    async def stream(show: Show) -> AsyncIterator[Send]:
        async with recognizer.stream() as opened:
            reader = asyncio.create_task(read(opened, show))
            yield opened.send
            await opened.end()
            await reader

    return Loaded(transcribe, stream)


async def transcribe_cpp(setup: Setup) -> Loaded:
    return _files_only(engines.transcribe_cpp(setup.weights[0], setup.threads))


async def transformers(setup: Setup) -> Loaded:
    processor, model = import_module("bench.support.torch_reference").load_reference(setup.weights[0])

    def run(samples: Any) -> str:
        with import_module("torch").inference_mode():
            tokens = model.generate(**processor(samples, sampling_rate=RATE))
        return str(processor.batch_decode(tokens, skip_special_tokens=True)[0])

    return _files_only(run)


async def faster_whisper(setup: Setup) -> Loaded:
    return _files_only(engines.faster_whisper(setup.weights[0], setup.threads))


async def whisper_cpp(setup: Setup) -> Loaded:
    return _files_only(engines.whisper_cpp(setup.weights[0], setup.threads))


async def whisperlivekit(setup: Setup) -> Loaded:
    kit, (encoder, decoder) = import_module("whisperlivekit"), setup.weights
    engine = kit.TranscriptionEngine(
        lan="en",
        pcm_input=True,
        encoder_model_path=encoder,
        decoder_model_path=decoder,
        # It knows a model's alignment heads by name only, and would download both that model and a warm-up clip.
        custom_alignment_heads=import_module("whisperlivekit.whisper")._ALIGNMENT_HEADS[Path(decoder).name].decode(),
        warmup_file=str(setup.warm_up),
    )

    async def read(results: Any, show: Show) -> None:
        async for result in results:
            show(" ".join(line.text or "" for line in result.lines), "", result.buffer_transcription)

    @contextlib.asynccontextmanager
    async def stream(show: Show) -> AsyncIterator[Send]:
        processor = kit.AudioProcessor(transcription_engine=engine)
        reader = asyncio.create_task(read(await processor.create_tasks(), show))
        yield processor.process_audio
        await processor.process_audio(b"")
        await reader
        await processor.cleanup()

    return Loaded(stream=stream)


class _Recorder:
    """RealtimeSTT's recorder, which holds its own models and hears one stream at a time."""

    def __init__(self, setup: Setup) -> None:
        final_model, live_model = setup.weights
        is_gguf = final_model.endswith(".gguf")
        self.show: Show = lambda final, settled="", tentative="": None
        self.final, self.turns_open = "", 0
        self.recorder = import_module("RealtimeSTT").AudioToTextRecorder(
            model=final_model,
            transcription_engine="transcribe_cpp" if is_gguf else "faster_whisper",
            transcription_engine_options={"n_threads": setup.threads} if is_gguf else None,
            realtime_model_type=live_model,
            realtime_transcription_engine="faster_whisper",
            enable_realtime_transcription=True,
            on_realtime_text_stabilization_update=self._guess,
            on_recording_start=self._open_turn,
            language="en",
            device="cpu",
            compute_type="int8",
            beam_size=1,
            beam_size_realtime=1,
            realtime_processing_pause=0.02,
            early_transcription_on_silence=0.2,  # documented in milliseconds, but compared with seconds
            silero_backend="raw_onnx",  # the others may fetch from torch.hub
            silero_onnx_threads=1,
            silero_deactivity_detection=True,  # its default, WebRTC, runs sentences together
            use_microphone=False,
            spinner=False,
            no_log_file=True,
        )
        threading.Thread(target=self._read_finals, daemon=True).start()

    def _open_turn(self) -> None:
        self.turns_open += 1

    def _guess(self, event: Any) -> None:
        self.show(self.final, event.stable_text, event.display_text.removeprefix(event.stable_text))

    def _read_finals(self) -> None:
        while not self.recorder.is_shut_down:
            text = self.recorder.text()
            self.final, self.turns_open = f"{self.final} {text}", self.turns_open - 1
            self.show(self.final)

    async def send(self, audio: bytes) -> None:
        self.recorder.feed_audio(audio)


async def realtimestt(setup: Setup) -> Loaded:
    idle = [_Recorder(setup)]

    @contextlib.asynccontextmanager
    async def stream(show: Show) -> AsyncIterator[Send]:
        recorder = idle.pop() if idle else _Recorder(setup)
        recorder.final, recorder.show = "", show
        yield recorder.send
        while recorder.turns_open > 0:
            await recorder.send(bytes(RATE // 25))
            await asyncio.sleep(0.02)
        idle.append(recorder)

    return Loaded(stream=stream)


async def pocketsphinx(setup: Setup) -> Loaded:
    sphinx = import_module("pocketsphinx")
    decoder = sphinx.Decoder(samprate=RATE)

    def heard() -> str:
        return str(hypothesis.hypstr) if (hypothesis := decoder.hyp()) else ""

    async def transcribe(path: Path, samples: Any) -> str:
        decoder.start_utt()
        decoder.process_raw((samples * 32767).astype("<i2").tobytes(), full_utt=True)
        decoder.end_utt()
        return heard()

    @contextlib.asynccontextmanager
    async def stream(show: Show) -> AsyncIterator[Send]:
        endpointer, waiting, final = sphinx.Endpointer(sample_rate=RATE), b"", ""

        async def send(audio: bytes) -> None:
            nonlocal waiting, final
            waiting += audio
            while len(waiting) >= (size := endpointer.frame_bytes):
                was_speech, frame, waiting = endpointer.in_speech, waiting[:size], waiting[size:]
                if (speech := endpointer.process(frame)) is None:
                    continue
                if not was_speech:
                    decoder.start_utt()
                decoder.process_raw(speech)
                if endpointer.in_speech:
                    show(final, "", f" {heard()}")
                else:
                    decoder.end_utt()
                    final += f" {heard()}"
                    show(final)

        yield send

    return Loaded(transcribe, stream)


@dataclass(frozen=True)
class System:
    program: str
    model: str
    package: str
    load: Callable[[Setup], Awaitable[Loaded]]
    weights: tuple[str, ...] = ()
    takes_crowds: bool = True
    finds_turns: bool = False  # in a long file, which is otherwise cut for it


SYSTEMS = {
    "earful": System("Earful", "Granite", "earful", earful, ("granite",), finds_turns=True),
    "transcribe-cpp": System("transcribe-cpp", "Granite", "transcribe-cpp", transcribe_cpp, ("granite.gguf",)),
    "transformers": System("transformers", "Granite", "transformers", transformers, ("granite-hub",)),
    "earful-whisper": System("Earful", "base.en", "earful", earful, ("base.en",), finds_turns=True),
    "faster-whisper": System("faster-whisper", "base.en", "faster-whisper", faster_whisper, ("base.en-ct2",)),
    "whisper.cpp": System("whisper.cpp in pywhispercpp", "base.en", "pywhispercpp", whisper_cpp, ("base.en.bin",)),
    "whisperlivekit": System("WhisperLiveKit", "base.en", "whisperlivekit", whisperlivekit, ("base.en-ct2", "base.en")),
    "whisperlivekit-tiny": System("WhisperLiveKit", "tiny", "whisperlivekit", whisperlivekit, ("tiny-ct2", "tiny")),
    "realtimestt": System("RealtimeSTT", "tiny + base.en", "realtimestt", realtimestt, ("base.en-ct2", "tiny-ct2")),
    "realtimestt-parakeet": System(
        "RealtimeSTT", "tiny + Parakeet", "realtimestt", realtimestt, ("parakeet.gguf", "tiny-ct2")
    ),
    # Its decoder holds the GIL, so a crowd in one process would get only one core.
    "pocketsphinx": System("PocketSphinx", "en-us", "pocketsphinx", pocketsphinx, takes_crowds=False),
}
