"""Local, real-time speech recognition."""

from earful.native.errors import (
    AudioError,
    EarfulError,
    EventOverflowError,
    ModelError,
    OptionError,
    StreamClosedError,
)
from earful.pipeline.files import Transcript
from earful.pipeline.recognizer import Recognizer, transcribe
from earful.pipeline.stream import Stream
from earful.stages.events import End, Error, Event, Final, Flushed, Partial, Ready, SpeechStart, Word

__all__ = [
    "AudioError",
    "EarfulError",
    "End",
    "Error",
    "Event",
    "EventOverflowError",
    "Final",
    "Flushed",
    "ModelError",
    "OptionError",
    "Partial",
    "Ready",
    "Recognizer",
    "SpeechStart",
    "Stream",
    "StreamClosedError",
    "Transcript",
    "Word",
    "transcribe",
]
