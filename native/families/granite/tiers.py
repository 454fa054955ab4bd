"""How much of a turn each block encodes again in a live step.

The model was not trained to stream, and its output for a frame settles about 2 s later. But its lower blocks settle
sooner, and the upper ones do better when what lies below them has stopped moving. So the blocks form tiers, each
with a longer open tail than the one below.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from earful.native.arrays import Floats
from earful.native.families.granite.config import Encoder

TAILS = (3, 10, 20)  # frames: while the rate is halved, up to the self-conditioning, and above it
LONE_TAIL = 24  # where all the blocks are one tier
LOADED_SHARE = 0.55  # of a tail, on a full machine


class Tier(NamedTuple):
    blocks: range
    tail: int

    def tail_under(self, load: float) -> int:
        return round(self.tail * (1 - load * (1 - LOADED_SHARE)))


class Progress(NamedTuple):
    committed: int = 0  # frames
    kept: Sequence[Floats] = ()  # the tier's input for the frames after those, as far as the tier below has committed


def tiers(config: Encoder, through_host: bool) -> list[Tier]:
    """A device whose rows would go from tier to tier through the host has only one."""
    total, halved = config.num_hidden_layers, max(config.subsample_layers, default=-1) + 1
    if through_host or halved == total:
        return [Tier(range(total), LONE_TAIL)]
    edges = pairwise((0, halved, max(halved, config.lower_half), total))
    return [Tier(range(*edge), tail) for edge, tail in zip(edges, TAILS, strict=True) if range(*edge)]
