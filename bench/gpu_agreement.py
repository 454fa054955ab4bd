"""Checks that a device agrees with the CPU in float32, and that a batch on it agrees with its clips alone.

Usage: python bench/gpu_agreement.py FAMILY [--small] [--device cuda]

Clips are run as whole turns and as live steps of uneven lengths. Random weights give many near ties, and a decoder
that takes the other token goes its own way, so a clip counts as far as its first different token. Two figures are
checked: the share of tokens that differ, and the root mean square change in the log probability of those that agree.
"""

import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gpu_common import FAMILIES, chosen_model, cut, features, parser, speech, the_card

from earful.native import catalog
from earful.native.arrays import Floats
from earful.native.model import Choices, CtcFrames, Model, Step, complete

# The largest share of different tokens, and the largest drift. A language model's decoder has 8-bit weights.
SIXTEEN_BITS, EIGHT_BITS = (0.03, 0.02), (0.1, 0.1)
FEWEST_TOKENS = 30
STEP_SAMPLES = 10_240

Scored = list[tuple[int, float]]  # tokens, each with its probability


class Agreement(NamedTuple):
    tokens: int
    different: int
    drift: float

    def within(self, share: float, drift: float) -> bool:
        return self.tokens >= FEWEST_TOKENS and self.different <= share * self.tokens and self.drift <= drift


def scored(output: Any) -> Scored:
    if isinstance(output, CtcFrames):
        return list(zip(output.tokens.tolist(), output.probabilities.tolist(), strict=True))
    return [(token.token, token.probability) for token in output]


def whole(model: Model, mels: Sequence[Floats], numbers: Sequence[int]) -> list[Scored]:
    return [scored(output) for output in complete(model.encode([Step(mels[n], last=True) for n in numbers]))]


def live(model: Model, mels: Sequence[Floats], numbers: Sequence[int]) -> list[Scored]:
    """Every step's output, joined. Streams start at different times and take steps of different lengths."""
    chunk = model.cadence(Choices()).chunk
    size = math.ceil(STEP_SAMPLES / chunk) * chunk // model.mel.hop
    pieces = {n: np.split(mels[n], range(step := size * (1 + n % 2), len(mels[n]) - size + 1, step)) for n in numbers}
    states, outputs = {n: model.open_state() for n in numbers}, {n: Scored() for n in numbers}
    for turn in range(2 + max(map(len, pieces.values()))):
        if due := [n for n in numbers if turn >= n % 3 and pieces[n]]:
            steps = [Step(pieces[n].pop(0), states[n], last=model.incremental and not pieces[n]) for n in due]
            for n, output in zip(due, complete(model.encode(steps)), strict=True):
                outputs[n] += scored(output)
    for state in states.values():
        model.close_state(state)
    return list(outputs.values())


def compare(ours: Sequence[Scored], theirs: Sequence[Scored], independent: bool) -> Agreement:
    """With `independent` tokens, as in CTC, one that differs does not end its clip."""
    changes, different = [], 0
    for one, other in zip(ours, theirs, strict=True):
        for (token, probability), (wanted, expected) in zip(one, other, strict=False):
            if token == wanted:
                changes.append(math.log(max(probability, 1e-30) / max(expected, 1e-30)))
                continue
            different += 1
            if not independent:
                break
        else:
            different += len(one) != len(other)
    return Agreement(len(changes) + different, different, math.sqrt(np.mean(np.square(changes or [math.inf]))))


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("family", choices=FAMILIES)
    flags.add_argument("--count", type=int, default=8, help="of clips")
    flags.add_argument("--longest", type=float, default=12, help="seconds in a clip")
    flags.add_argument("--precision", choices=["f32"], help="on the device too, to tell a fault from rounding")
    arguments = flags.parse_args()
    name, label = chosen_model(arguments.family, arguments)
    exact = catalog.load(name, device="cpu", precision="f32")
    model = catalog.load(name, device=arguments.device, precision=arguments.precision)
    mels = [features(model, audio) for audio in cut(speech(arguments.clips), arguments.count, 2, arguments.longest)]
    numbers, held = range(len(mels)), True
    share, drift = SIXTEEN_BITS if arguments.precision or model.decoder in ("ctc", "transducer") else EIGHT_BITS
    print(f"{label} on {arguments.device}")
    print(f"tolerance: {share:.0%} different and a drift of {drift}, over {FEWEST_TOKENS} tokens or more")
    for way in (whole, live):
        expected = way(exact, mels, numbers)
        with the_card(timed=False):
            together, alone = way(model, mels, numbers), [way(model, mels, [n])[0] for n in numbers]
        for pair, other in (("against the CPU", expected), ("batch against alone", alone)):
            found = compare(together, other, model.decoder == "ctc")
            held &= (agrees := found.within(share, drift))
            print(
                f"{way.__name__}, {pair}: {found.different} of {found.tokens} tokens differ,"
                f" drift {found.drift:.4f}: {'agrees' if agrees else 'FAILS'}",
                flush=True,
            )
    sys.exit(not held)


if __name__ == "__main__":
    main()
