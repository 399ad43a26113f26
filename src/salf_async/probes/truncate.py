"""The `truncate` probe: only the start of an article, as in a preview or behind a paywall."""

import re
from random import Random

import regex
from pydantic import Field

from salf_async import settings
from salf_async.items import get_prompt_language
from salf_async.probes.seeded import SeededProbe

# A full stop after a capital or a short title ("U.S.", "Mrs.") ends no sentence. Only the last
# mark of a run is matched, since matching the run from each of its marks takes quadratic time.
_SENTENCE_END = re.compile(
    r"(?<![A-Z])(?<![A-Z][a-z])(?<![A-Z][a-z]{2})[.!?][\"'”’)]*(?=\s)|[。！？；]+[”’」】）]*|\n"
)
# In other languages a full stop may end an abbreviation or an ordinal ("bzw.", "3. Mai"), so it
# counts only after five lower-case or caseless letters, and before no lower-case letter or digit.
_CERTAIN_SENTENCE_END = regex.compile(
    r"(?:(?<=[\p{Ll}\p{Lo}\p{M}]{5})\.|[!?؟])(?=\s++[^\p{Ll}\p{N}])|[。।۔።။។](?![」』”])|\n\n"
)
_CLAUSE_END = re.compile(r"\s|[，、]")
_MIN_CHARACTERS = {"en": 120, "zh": 40}  # a shorter text may no longer contain the claim


class TruncationProbe(SeededProbe):
    """Truncates at the end of a sentence, or else between words. A short text is unchanged."""

    name = "truncate"
    omission_note = "truncate cut only between sentences"

    class Options(settings.Options):
        keep: float = Field(0.5, gt=0, lt=1)  # the minimum fraction of the text that remains

    @staticmethod
    def edit_text(text: str, rng: Random, options: Options) -> str:
        min_length = max(int(len(text) * options.keep), _MIN_CHARACTERS[get_prompt_language(text)])
        if (end := _SENTENCE_END.search(text, min_length)) and text[end.end() :].strip():
            return text[: end.end()].rstrip()
        end = _CLAUSE_END.search(text, min_length)
        return text[: end.start()] if end and text[end.end() :].strip() else text

    @staticmethod
    def edit_other_language(text: str, rng: Random, options: Options) -> str:
        """Cut only between sentences, since many languages put the negation last."""
        min_length = max(int(len(text) * options.keep), _MIN_CHARACTERS[get_prompt_language(text)])
        end = _CERTAIN_SENTENCE_END.search(text, min_length)
        return text[: end.end()].rstrip() if end and text[end.end() :].strip() else text
