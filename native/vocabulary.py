"""From token ids to text."""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import tokenizers

from earful.native.errors import ModelError

WORD_MARK = "\u2581"


def letters(text: str) -> str:
    """Without case, accents, spaces or punctuation."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text).casefold()))


class Piece(NamedTuple):
    letters: str
    starts_word: bool
    ends_clause: bool


class Vocabulary:
    def __init__(self, tokenizer_json: str, blank: int) -> None:
        try:
            self._tokenizer = tokenizers.Tokenizer.from_str(tokenizer_json)
        except Exception as error:  # the library raises nothing narrower
            raise ModelError(f"the model's tokenizer.json is not usable: {error}") from error
        self.blank = blank
        added = self._tokenizer.get_added_tokens_decoder()
        control = {token for token, entry in added.items() if entry.special or entry.content.startswith("<|")}
        self.silent = frozenset({blank} | control)
        self._pieces = dict.fromkeys(self.silent, Piece("", False, False))

    def piece(self, token: int) -> Piece:
        if token not in self._pieces:
            text = str(self._tokenizer.id_to_token(token))
            self._pieces[token] = Piece(letters(text), text.startswith(WORD_MARK), text[-1:] in ".,;:?!")
        return self._pieces[token]

    def tokens(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def starts_word(self, token: int) -> bool:
        return str(self._tokenizer.id_to_token(token)).startswith(WORD_MARK)

    def is_punctuation(self, token: int) -> bool:
        piece = str(self._tokenizer.id_to_token(token))
        return piece != WORD_MARK and not any(map(str.isalnum, piece))

    def text(self, tokens: Sequence[int]) -> str:
        """Leaves out control tokens, and the bytes of an unfinished character."""
        decoded: str = self._tokenizer.decode(tokens)
        return "".join(character for character in decoded if character.isprintable() and character != "\ufffd").strip()
