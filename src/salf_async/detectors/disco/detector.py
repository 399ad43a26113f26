"""`disco` (Fu et al., CIKM 2022): word vectors, pooled by PageRank on an article's word graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Self

import numpy as np
from anyio import to_thread
from pydantic import Field

from salf_async import settings
from salf_async.detectors.cloning import clone
from salf_async.detectors.disco import word_graph
from salf_async.detectors.disco.heads import HeadName, StandardizedHead, get_classifier_class
from salf_async.detectors.disco.word_vectors import WordVectors, fit_lsa, read_word2vec
from salf_async.errors import InputError
from salf_async.items import Item
from salf_async.protocols import Attribution, Context, Floats, Scores
from salf_async.storage.checksums import compute_checksum
from salf_async.text import tokens

MAX_EXPLAINED_WORDS = 5000  # an explanation inverts a matrix with a row for each distinct word
_BATCH_SIZE = 200


@dataclass(frozen=True)
class _DiscoModel:
    vectors: WordVectors
    pooling: word_graph.GraphPooling
    head: StandardizedHead

    def embed_texts(self, texts: Sequence[str]) -> Floats:
        return _embed_terms(
            self.vectors, self.pooling, [tokens.extract_lemmas(text) for text in texts]
        )

    def score(self, texts: Sequence[str]) -> Floats:
        return self.head.predict(self.embed_texts(texts))

    def explain(self, item: Item) -> Attribution:
        words = tokens.split_words(item.text)
        word_by_term = {tokens.lemmatize_word(word): word for word in reversed(words)}
        ids, table = self.vectors.get_ids(map(tokens.lemmatize_word, words)), self.vectors.table
        if (word_count := len(np.unique(ids))) > MAX_EXPLAINED_WORDS:
            raise InputError(
                f"Item {item.id} has {word_count:,} distinct words, and disco explains at most "
                f"{MAX_EXPLAINED_WORDS:,}. Split it into parts."
            )
        nodes, occluded_vectors = word_graph.embed_with_each_word_removed(ids, table, self.pooling)
        p_fake = self.head.predict(
            np.vstack([word_graph.embed_texts([ids], table, self.pooling), occluded_vectors])
        )
        names = [word_by_term[self.vectors.terms[node]] for node in nodes]
        return Attribution(names, p_fake[0] - p_fake[1:], float(p_fake[0]))


def _embed_terms(
    vectors: WordVectors, pooling: word_graph.GraphPooling, texts: Sequence[Sequence[str]]
) -> Floats:
    return word_graph.embed_texts(
        [vectors.get_ids(terms) for terms in texts], vectors.table, pooling
    )


class DiscoDetector:
    """Classifies a text's pooled word vectors, and explains a score by removing graph nodes."""

    class Options(settings.Options):
        vectors: Path | None = None  # a word2vec file; by default, vectors are fitted by LSA
        dimensions: int = Field(300, ge=1, le=2000)  # of fitted vectors
        pooling: word_graph.GraphPooling = "mean"
        head: HeadName = "mlp"

    threshold = 0.5

    def __init__(self, context: Context, options: Options) -> None:
        get_classifier_class(options.head)  # report a missing optional dependency before any work
        self.options = options
        self._context = context
        self._model: _DiscoModel

    @cached_property
    def fingerprint(self) -> str:
        """The checksum of the word2vec file. A saved detector has a copy and does not use it."""
        path = self.options.vectors
        if path and not path.expanduser().is_file():
            raise InputError(
                f"detectors.disco.vectors: {path} is not a file. "
                "Name a word2vec file, or omit the setting to fit vectors on the training split."
            )
        return compute_checksum(path.expanduser()) if path else ""

    async def fit(self, train: Sequence[Item], valid: Sequence[Item]) -> Self:
        texts = await to_thread.run_sync(
            lambda: [tokens.extract_lemmas(item.text) for item in (*train, *valid)]
        )
        vectors = await to_thread.run_sync(self._build_word_vectors, texts[: len(train)], train)
        compute_batch = partial(_embed_terms, vectors, self.options.pooling)
        batches = (
            texts[start : start + _BATCH_SIZE] for start in range(0, len(texts), _BATCH_SIZE)
        )
        rows = np.concatenate(
            [batch_output async for batch_output in self._context.batches(compute_batch, batches)]
        )
        head = await StandardizedHead.fit(self.options.head, self._context, rows, train, valid)
        return clone(self, _model=_DiscoModel(vectors, self.options.pooling, head))

    def _build_word_vectors(
        self, texts: Sequence[Sequence[str]], train: Sequence[Item]
    ) -> WordVectors:
        if path := self.options.vectors:
            return read_word2vec(path.expanduser(), {term for terms in texts for term in terms})
        return fit_lsa(
            texts, [bool(item.label) for item in train], self.options.dimensions, self._context.seed
        )

    async def _map_batches(
        self, compute_batch: Callable[[Sequence[str]], Floats], items: Sequence[Item]
    ) -> Floats:
        starts = range(0, max(len(items), 1), _BATCH_SIZE)
        batches = ([item.text for item in items[start : start + _BATCH_SIZE]] for start in starts)
        return np.concatenate(
            [batch_output async for batch_output in self._context.batches(compute_batch, batches)]
        )

    async def score(self, items: Sequence[Item]) -> Scores:
        return Scores(await self._map_batches(self._model.score, items))

    async def embed(self, items: Sequence[Item]) -> Floats:
        return await self._map_batches(self._model.embed_texts, items)

    async def explain(self, item: Item) -> Attribution:
        return await to_thread.run_sync(self._model.explain, item)

    def save(self, folder: Path) -> None:
        self._model.vectors.save(folder)
        self._model.head.save(folder)

    def load(self, folder: Path) -> Self:
        vectors, head = WordVectors.load(folder), StandardizedHead.load(self.options.head, folder)
        return clone(self, _model=_DiscoModel(vectors, self.options.pooling, head))
