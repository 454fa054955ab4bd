"""Greedy transducer decoding for a batch of streams, with or without durations."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from earful.native import layers
from earful.native.arrays import Floats
from earful.native.graph import Graph, Runtime, Segment
from earful.native.model import Sliced, Token
from earful.native.transducer.config import Config

# A few rows cost the joint network no more than one, so it scores frames ahead in the hope of blanks.
WINDOW = 6
ROUNDS_PER_SLICE = 32


@dataclass
class SearchState:
    memory: Floats  # the LSTM's outputs and cells
    prediction: Floats  # from the tokens so far
    frame: int = 0  # the next to look at
    symbols: int = 0  # already emitted at that frame


@dataclass
class _Chunk:
    state: SearchState
    frames: Floats
    first: int
    tokens: list[Token] = field(default_factory=list)

    def ahead(self) -> Floats:
        return self.frames[self.state.frame - self.first :][:WINDOW]


class Search:
    def __init__(self, config: Config, runtime: Runtime) -> None:
        self._config, self._runtime = config, runtime
        width = config.decoder_hidden_size
        self._start = SearchState(
            np.zeros(2 * width * config.num_decoder_layers, np.float32), np.zeros(width, np.float32)
        )
        self._predict([(self._start, config.blank_token_id)])

    def begin(self, frame: int = 0) -> SearchState:
        return SearchState(self._start.memory.copy(), self._start.prediction, frame)

    def chunk(
        self, states: Sequence[SearchState], frames: Sequence[Floats], firsts: Sequence[int]
    ) -> Sliced[list[list[Token]]]:
        """Each stream's tokens in its next frames, which are numbered from its entry in `firsts`."""
        chunks = [_Chunk(*parts) for parts in zip(states, frames, firsts, strict=True)]
        rounds = 0
        while active := [chunk for chunk in chunks if len(chunk.ahead())]:
            rows = np.maximum(np.concatenate([chunk.ahead() + chunk.state.prediction for chunk in active]), 0)
            (logits,) = self._runtime.run("joint", self._build_joint, [Segment(len(rows))], rows)
            emitted = []
            for chunk in active:
                count = len(chunk.ahead())
                if token := self._advance(chunk.state, logits[:count]):
                    chunk.tokens.append(token)
                    emitted.append((chunk.state, token.token))
                logits = logits[count:]
            if emitted:
                self._predict(emitted)
            if (rounds := rounds + 1) % ROUNDS_PER_SLICE == 0:
                yield
        return [chunk.tokens for chunk in chunks]

    def _advance(self, state: SearchState, logits: Floats) -> Token | None:
        """Skips blanks, as far as the first token or the end of these frames."""
        config, start = self._config, state.frame
        size, durations = config.vocab_size, config.durations
        while state.frame - start < len(logits):
            frame, row = state.frame, logits[state.frame - start]
            best = int(row[:size].argmax())
            duration = durations[row[size : size + len(durations)].argmax()] if durations else 0
            blank = best == config.blank_token_id
            state.symbols += 1
            if blank or duration or state.symbols == config.max_symbols_per_step:
                state.frame, state.symbols = frame + max(1, duration), 0
            if not blank:
                return Token(best, frame, duration, 1 / float(np.exp(np.maximum(row[:size] - row[best], -50)).sum()))
        return None

    def _predict(self, emitted: Sequence[tuple[SearchState, int]]) -> None:
        embeddings = self._runtime.weights["embedding"][[token for _, token in emitted]]
        segments = [Segment(1, 1, state=state.memory) for state, _ in emitted]
        (predictions,) = self._runtime.run("predictor", self._build_predictor, segments, embeddings)
        for (state, _), prediction in zip(emitted, predictions.copy(), strict=True):
            state.prediction = prediction

    def _build_predictor(self, graph: Graph) -> None:
        x = graph.input(self._config.decoder_hidden_size)
        for layer in range(self._config.num_decoder_layers):
            x = layers.lstm(graph, x, f"lstm.{layer}", state_offset=2 * layer * x.width)
        graph.output(layers.linear(graph, x, "prediction"))

    def _build_joint(self, graph: Graph) -> None:
        graph.output(layers.linear(graph, graph.input(self._config.decoder_hidden_size), "joint"))
