"""The character-level transformation, and the interface that other transformations override."""

from collections.abc import Collection, Sequence
from itertools import compress
from random import Random

from salf_async.probes.aimed.features import EditKind, FeatureIndex, hash_tokens
from salf_async.probes.aimed.tokenized_text import TokenizedText
from salf_async.probes.homoglyphs import IDENTICAL_HOMOGLYPHS, WORD_JOINER, get_homoglyph_table
from salf_async.probes.languages import SUPPORTED_LANGUAGES
from salf_async.probes.typos import get_han_confusions, list_typos
from salf_async.protocols import Edit
from salf_async.text.protected_tokens import is_protected_token
from salf_async.text.protected_words import LISTED_LANGUAGES, is_protected_word

Replacement = tuple[EditKind, str]


class Transformation:
    """Proposes replacements for tokens, and checks perturbations against the constraints.

    Attributes:
        kinds: The kinds of edit that the search may make, insertions and deletions included.
        extra_token_count: The tokens that are considered for replacement in each round, in
            addition to one for each edit of the edit budget.
    """

    extra_token_count = 15

    def __init__(self, kinds: Collection[EditKind]) -> None:
        self.kinds = frozenset(kinds)
        self._replacement_cache: dict[str, list[Replacement]] = {}

    @property
    def languages(self) -> frozenset[str]:
        """The ISO 639-1 codes of the languages in which it has any edit."""
        if EditKind.LOOKALIKE in self.kinds:
            return SUPPORTED_LANGUAGES | LISTED_LANGUAGES
        return SUPPORTED_LANGUAGES

    def get_replacements(self, text: TokenizedText, token_index: int) -> Sequence[Replacement]:
        """Return the kind and the new token of each replacement for `text.tokens[token_index]`."""
        token = text.tokens[token_index]
        if not text.is_language_supported:
            return [(EditKind.LOOKALIKE, spelling) for spelling in _list_identical_spellings(token)]
        if token not in self._replacement_cache:
            misspellings = dict.fromkeys(_list_misspellings(token, text.feature_index))
            self._replacement_cache[token] = [
                (kind, spelling)
                for kind, spelling in misspellings
                if kind in self.kinds and spelling != token and not is_protected_token(spelling)
            ]
        return self._replacement_cache[token]

    def satisfies_constraints(self, text: TokenizedText, edits: Sequence[Edit]) -> bool:
        """Return whether the `edits` of one perturbation preserve the claim of `text`.

        The search calls this only for perturbations that it relies on, so it may be slow.
        """
        return text.preserves_protected_tokens(edits)


def _list_identical_spellings(token: str) -> list[str]:
    """Return spellings that render as `token` does, and so preserve a claim in any language."""
    if not token[0].isalpha() or is_protected_word(token):
        return []
    indices = [index for index, letter in enumerate(token) if letter in IDENTICAL_HOMOGLYPHS]
    return [
        token[:index] + IDENTICAL_HOMOGLYPHS[token[index]][0] + token[index + 1 :]
        for index in indices[:1] + indices[1:][-1:]
    ] + [token + WORD_JOINER]


def _list_misspellings(token: str, feature_index: FeatureIndex) -> list[Replacement]:
    if token.isascii() and token.isalpha():
        return _sample_word_misspellings(token, feature_index)
    homophones = [(EditKind.HOMOPHONE, other) for other in get_han_confusions().get(token, ())]
    return homophones + [
        (EditKind.LOOKALIKE, other) for other in get_homoglyph_table().get(token, "")[:2]
    ]


def _sample_word_misspellings(word: str, feature_index: FeatureIndex) -> list[Replacement]:
    """Return a few random misspellings, and each typo that has a weight of its own."""
    rng = Random(word)
    typos = list_typos(word)
    known_typos = compress(
        typos,
        feature_index.get_ngram_columns(hash_tokens(typos)) < feature_index.first_unknown_column,
    )
    replacements = [(EditKind.TYPO, typo) for typo in (*rng.choices(typos, k=2), *known_typos)]
    for index in (len(word) // 2, 0):
        if letters := [c for c in get_homoglyph_table().get(word[index], "") if c.isalpha()]:
            replacements.append(
                (EditKind.LOOKALIKE, word[:index] + rng.choice(letters) + word[index + 1 :])
            )
    return replacements
