"""Runs Whisper over whole turns, and live over a window of the latest audio with its text forced."""

from collections.abc import Sequence

import numpy as np

from earful.native.arrays import Floats
from earful.native.graph import Runtime
from earful.native.mels import WHISPER_SILENCE, whisper_mels
from earful.native.model import Cadence, Choices, Model, Sliced, Step, Token
from earful.native.vocabulary import ByteVocabulary
from earful.native.whisper import silence, skips
from earful.native.whisper.config import MELS_PER_FRAME, Config
from earful.native.whisper.transcriber import Clip, Transcriber
from earful.native.whisper.window import CONTEXT, Window

STEP_FRAMES = 24  # a step encodes its whole context, so shorter ones would only fill the CPU
MOST_RETRIES = 2
SHORT_TURN, MARGIN = 40, 16  # frames


class Whisper(Model):
    decoder = "language_model"
    token_lag = padding = 0
    open_frames = CONTEXT
    batch_steps = 4  # each holds a slot while it runs
    skips_fragments = True

    def __init__(self, config: Config, tokenizer: str, runtime: Runtime) -> None:
        self.config, self.runtime = config, runtime
        self.mel = whisper_mels(config.num_mel_bins)
        self.vocabulary = ByteVocabulary(tokenizer, config.eos_token_id)
        self.frame_samples = MELS_PER_FRAME * self.mel.hop
        self.transcriber = Transcriber(config, self.vocabulary, runtime)
        self._languages = config.languages
        self.offers = {"language": ["auto", *(self._languages or ["en"])]}

    def cadence(self, choices: Choices) -> Cadence:
        return Cadence(STEP_FRAMES * self.frame_samples)

    def open_state(self) -> Window:
        return Window(self.vocabulary, self.config.num_mel_bins)

    def close_state(self, state: Window) -> None:
        """A window holds nothing to give back."""

    def encode(self, steps: Sequence[Step]) -> Sliced[list[list[Token]]]:
        """All the tokens of each step's turn, or of its stretch's last seconds."""
        clips = [self._clips(step) for step in steps]
        yield from self._transcribe([clip for some in clips for clip in some])
        firsts = [some[0] for some in clips]
        for _ in range(MOST_RETRIES):
            clips = [
                some if step.state else [part for clip in some for part in skips.mended(clip)]
                for step, some in zip(steps, clips, strict=True)
            ]
            yield from self._transcribe([clip for some in clips for clip in some if not clip.done])
        return [_conclude(*each) for each in zip(steps, firsts, clips, strict=True)]

    def _clips(self, step: Step) -> list[Clip]:
        clip = step.state.clip(step.features) if step.state else _turn(step.features)
        clip.language = self._languages.get(step.choices.language or "auto", clip.language)
        clip.usual_language = (step.notes or {}).get("language")
        if step.guess:
            clip.draft = self.vocabulary.tokens(f" {step.guess}")
        return skips.within_window(clip)

    def _transcribe(self, clips: Sequence[Clip]) -> Sliced[None]:
        """Steady noise needs no pass."""
        changes = {clip: silence.change(clip.mels) for clip in clips}
        if heard := [clip for clip in clips if clip.prefix or changes[clip] >= silence.STEADY]:
            yield from self.transcriber.run(heard)
        for clip in heard:
            text = self.vocabulary.text([token.token for token in clip.tokens])
            if not clip.prefix and silence.is_invented(clip.tokens, text, clip.no_speech, changes[clip]):
                clip.tokens = []
        for clip in clips:
            clip.done = True


def _turn(mels: Floats) -> Clip:
    """A lone word is heard better with silence around it."""
    margin = MARGIN if len(mels) < SHORT_TURN * MELS_PER_FRAME else 0
    return Clip(np.pad(mels, ((margin * MELS_PER_FRAME,), (0,)), constant_values=WHISPER_SILENCE), -margin)


def _conclude(step: Step, first: Clip, clips: Sequence[Clip]) -> list[Token]:
    if step.state:
        window: Window = step.state
        return window.update(step.features, first)
    if step.notes is not None and first.tokens and first.sure_of_language:
        step.notes["language"] = first.language
    return [token for clip in clips for token in clip.tokens]
