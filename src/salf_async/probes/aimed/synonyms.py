"""The `aimed-synonyms` attack: the `aimed` search with contextual word substitutions."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np
import torch
from pydantic import Field

from salf_async import settings
from salf_async.neural.hardware import get_device
from salf_async.neural.pretrained import get_max_length
from salf_async.probes.aimed.entailment_constraint import (
    CONTEXT_CHARACTERS,
    DEFAULT_NLI_MODEL,
    MIN_ENTAILMENT_PROBABILITY,
    EntailmentConstraint,
    load_model_with_head,
)
from salf_async.probes.aimed.features import EditKind
from salf_async.probes.aimed.probe import AimedAttack
from salf_async.probes.aimed.tokenized_text import TokenizedText
from salf_async.probes.aimed.transformations import Replacement, Transformation
from salf_async.protocols import Edit
from salf_async.tags import ProbeTags
from salf_async.text.edits import TOKEN
from salf_async.text.protected_tokens import is_protected_token
from salf_async.text.tokens import STOP_WORDS, find_word_spans

_PASSAGE_TOKENS = 120  # the masked language model reads this many at once
_TOP_K = 24  # the model's most probable words at one position
_MAX_SYNONYMS = 6  # those of them that are most similar to the original word
_MIN_COSINE_SIMILARITY = 0.3  # between two words' input embeddings

_ReplacementsByToken = dict[int, list[Replacement]]


class SynonymTransformation(Transformation):
    """Proposes synonyms with a masked language model, and checks them by mutual entailment.

    The model reads each passage unmasked, so its predictions stay close to the original words.
    """

    extra_token_count = 60

    def __init__(self, options: "AimedSynonymAttack.Options") -> None:
        super().__init__([EditKind.SYNONYM])
        self._options = options
        self._passage_cache: WeakKeyDictionary[TokenizedText, dict[int, _ReplacementsByToken]]
        self._passage_cache = WeakKeyDictionary()
        self._check_counts: WeakKeyDictionary[TokenizedText, int] = WeakKeyDictionary()

    def get_replacements(self, text: TokenizedText, token_index: int) -> Sequence[Replacement]:
        passages = self._passage_cache.setdefault(text, {})
        start = token_index - token_index % _PASSAGE_TOKENS
        if start not in passages:
            passages[start] = self._propose_synonyms(
                text, range(start, min(start + _PASSAGE_TOKENS, text.token_count))
            )
        return passages[start].get(token_index, ())

    def satisfies_constraints(self, text: TokenizedText, edits: Sequence[Edit]) -> bool:
        """Check `edits` by entailment. After `options.checks` calls for `text`, return False."""
        self._check_counts[text] = self._check_counts.get(text, 0) + 1
        if self._check_counts[text] > self._options.checks:
            return False
        options = self._options
        model_name = options.english_checker if text.is_space_delimited else options.chinese_checker
        width = CONTEXT_CHARACTERS if text.is_space_delimited else CONTEXT_CHARACTERS // 3
        return EntailmentConstraint(model_name, options.sure)(*text.get_context(edits, width))

    @torch.inference_mode()
    def _propose_synonyms(self, text: TokenizedText, token_indices: range) -> _ReplacementsByToken:
        model_name = self._options.english if text.is_space_delimited else self._options.chinese
        tokenizer, model = load_model_with_head(model_name, "MaskedLM")
        start = text.starts.item(token_indices[0])
        passage = text.text[start : text.ends[token_indices[-1]]]
        inputs = tokenizer(
            passage,
            truncation=True,
            max_length=get_max_length(model, tokenizer),
            return_offsets_mapping=True,
            return_tensors="pt",
        )
        positions = {
            tuple(span): position
            for position, span in enumerate(inputs.pop("offset_mapping")[0].tolist())
        }
        # Only whole words are replaced: half of a Chinese word has no synonym.
        positions = {
            span: positions[span] for span in find_word_spans(passage) if span in positions
        }
        logits = model(**inputs.to(get_device())).logits[0]
        embeddings = model.get_input_embeddings().weight
        replacements = {}
        for index in token_indices:
            word = text.tokens[index]
            # A word that the model splits into subwords is rare, and most often a name.
            position = positions.get((text.starts[index] - start, text.ends[index] - start))
            if position is not None and word.isalpha() and not (word[0].isupper() and index):
                top_ids = logits[position].topk(min(_TOP_K, len(embeddings))).indices
                original = embeddings[inputs["input_ids"][0, position]]
                cosines = torch.cosine_similarity(embeddings[top_ids], original[None]).float().cpu()
                order = np.argsort(-cosines.numpy(), kind="stable")
                ids = [[int(top_ids[i])] for i in order if cosines[i] >= _MIN_COSINE_SIMILARITY]
                replacements[index] = _filter_synonyms(
                    word, tokenizer.batch_decode(ids) if ids else []
                )
        return replacements


def _filter_synonyms(original: str, words: Sequence[str]) -> list[Replacement]:
    """Keep other words of the same script. Inflections and stop words would break the grammar."""
    if original.lower() in STOP_WORDS:
        return []
    synonyms = []
    for word in dict.fromkeys(word.strip().lower() for word in words):
        is_word = word.isalpha() and TOKEN.fullmatch(word) and word.isascii() == original.isascii()
        stem_length = max(min(len(word), len(original)) - 1, 3)
        if (
            is_word
            and word[:stem_length] != original.lower()[:stem_length]
            and word not in STOP_WORDS
            and not is_protected_token(word)
        ):
            synonyms.append(word.capitalize() if original[0].isupper() else word)
    return [(EditKind.SYNONYM, synonym) for synonym in synonyms[:_MAX_SYNONYMS]]


class AimedSynonymAttack(AimedAttack):
    """The `aimed` attack with `SynonymTransformation` as its only kind of edit."""

    name = "aimed-synonyms"
    capability_tags = ProbeTags(meaning_checked=True)
    omission_note = "aimed-synonyms made no edit"

    class Options(settings.Options):
        english: str = "distilbert/distilroberta-base"  # masked language models
        chinese: str = "google-bert/bert-base-chinese"
        english_checker: str = DEFAULT_NLI_MODEL  # models for natural language inference
        chinese_checker: str = "MoritzLaurer/mDeBERTa-v3-base-mnli-xnli"
        # The minimum probability of entailment in each direction.
        sure: float = Field(MIN_ENTAILMENT_PROBABILITY, ge=0, le=1)
        checks: int = Field(30, ge=1)  # the maximum for one item, since they dominate the run time

    def create_transformation(self) -> Transformation:
        return SynonymTransformation(self.options)
