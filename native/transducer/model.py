"""What Nemotron and Parakeet are both made of."""

from earful.native.graph import Runtime
from earful.native.model import Model
from earful.native.transducer import features
from earful.native.transducer.config import MELS_PER_FRAME, Config
from earful.native.transducer.encoder import Encoder
from earful.native.transducer.search import Search
from earful.native.vocabulary import Vocabulary


class Transducer(Model):
    decoder = "transducer"
    token_lag = 0

    def __init__(self, config: Config, tokenizer: str, runtime: Runtime) -> None:
        self.config, self.runtime = config, runtime
        self.mel = features.mel_settings(config)
        self.vocabulary = Vocabulary(tokenizer, config.blank_token_id)
        self.frame_samples = MELS_PER_FRAME * self.mel.hop
        self.encoder, self.search = Encoder(config, runtime), Search(config, runtime)
