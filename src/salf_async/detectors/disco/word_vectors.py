"""Word vectors, read from a word2vec file or fitted on the training texts."""

import gzip
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from io import BufferedIOBase
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np
import orjson
from safetensors.numpy import load_file, save_file

from salf_async.detectors.disco.word_graph import WordIds
from salf_async.errors import InputError
from salf_async.protocols import Floats
from salf_async.text import tokens

MAX_TERMS = 50_000  # the limit on fitted terms, and on a file's terms that training lacks
MAX_DIMENSIONS = 4096
_MAX_LINE_BYTES = 32 * MAX_DIMENSIONS
_TEXT_ROW = re.compile(rb"\S+(?: [-+.\deE]+)+\s*")


@dataclass(frozen=True)
class WordVectors:
    """`terms` and their vectors `table`, of shape (term_count, dimension)."""

    terms: Sequence[str]
    table: Floats

    @cached_property
    def row_by_term(self) -> dict[str, int]:
        return {term: row for row, term in enumerate(self.terms)}

    def get_ids(self, terms: Iterable[str]) -> WordIds:
        """Return the row index of each of `terms` that has a vector, in order."""
        return np.array(
            [row for row in map(self.row_by_term.get, terms) if row is not None], np.int64
        )

    def save(self, directory: Path) -> None:
        """Write the terms and the vectors into `directory`."""
        (directory / "terms.json").write_bytes(orjson.dumps(self.terms))
        save_file({"table": self.table}, directory / "vectors.safetensors")

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read the vectors that `save` wrote into `directory`."""
        terms = orjson.loads((directory / "terms.json").read_bytes())
        return cls(terms, load_file(directory / "vectors.safetensors")["table"])


def fit_lsa(
    texts: Sequence[Sequence[str]], is_fake: Sequence[bool], dimensions: int, seed: int
) -> WordVectors:
    """Fit word vectors by latent semantic analysis, for the terms in at least two texts.

    Each vector is scaled by its term's absolute naive Bayes log-count ratio. Otherwise an article's
    most frequent words would outweigh a discriminative word that occurs once.

    Args:
        texts: The terms of each training text.
        is_fake: The label of each text.
        dimensions: The maximum dimension of the vectors.
        seed: The seed of the randomised SVD.

    Raises:
        InputError: If no term occurs in two texts.
    """
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.utils.extmath import randomized_svd

    vectorizer = TfidfVectorizer(
        analyzer=list, min_df=2, max_features=MAX_TERMS, sublinear_tf=True, dtype=np.float32
    )
    try:
        counts = vectorizer.fit_transform(texts)
    except ValueError:
        raise InputError(
            "No word is in two training texts, so disco cannot fit word vectors. "
            "Train it on more items, or set detectors.disco.vectors to a word2vec file."
        ) from None
    component_count = min(dimensions, *counts.shape)
    components = randomized_svd(counts, component_count, n_iter=4, random_state=seed)[2]
    class_frequencies = [
        (np.bincount(counts[class_mask].indices, minlength=counts.shape[1]) + 1) / class_mask.sum()
        for class_mask in (np.array(is_fake), ~np.array(is_fake))
    ]
    table = np.ascontiguousarray(
        (components * np.abs(np.log(class_frequencies[0] / class_frequencies[1]))).T, np.float32
    )
    return WordVectors(vectorizer.get_feature_names_out().tolist(), table)


def read_word2vec(path: Path, required_terms: set[str]) -> WordVectors:
    """Read the vectors of `required_terms`, and of the first `MAX_TERMS` other terms.

    The first terms of a file are its most frequent. The file is streamed, and only the retained
    vectors are parsed.

    Args:
        path: A word2vec or GloVe file: text or binary, optionally gzipped.
        required_terms: The lower-case terms of the training texts.

    Raises:
        InputError: If the file is unreadable or malformed, or has none of `required_terms`.
    """
    vector_by_term: dict[str, Floats] = {}
    capitalised: set[str] = set()  # a lower-case entry replaces these
    remaining_count = MAX_TERMS
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            dimension, is_binary, entries = _read_header(file)
            for word_bytes, values in entries:
                # The original tool truncates long words in the middle of a character.
                word = word_bytes.decode(errors="replace")
                term = word.lower()
                if term in vector_by_term:
                    if word != term or term not in capitalised:
                        continue
                    capitalised.remove(term)
                elif term not in required_terms:
                    if (
                        not remaining_count
                        or not term.isalpha()
                        or tokens.lemmatize_word(term) != term
                    ):
                        continue
                    remaining_count -= 1
                if word != term:
                    capitalised.add(term)
                vector_by_term[term] = _parse_vector(word, values, dimension, is_binary)
    except (ValueError, OSError, EOFError, zlib.error) as error:
        raise InputError(
            f"Cannot read {path} as word vectors: {error}. Set detectors.disco.vectors to a "
            "complete word2vec file (text or binary, plain or .gz), or omit it."
        ) from None
    if required_terms.isdisjoint(vector_by_term):
        raise InputError(
            f"{path} has no vector for any word of the training texts. "
            "Use vectors in their language, or omit detectors.disco.vectors."
        )
    return WordVectors(list(vector_by_term), np.stack(list(vector_by_term.values())))


def _parse_vector(word: str, values: bytes, dimension: int, is_binary: bool) -> Floats:
    with np.errstate(over="ignore"):
        vector = np.frombuffer(values, "<f4") if is_binary else np.array(values.split(), np.float32)
    if len(vector) != dimension or not np.isfinite(vector).all():
        raise ValueError(f"the entry {word[:40]!r} is not {dimension} finite numbers")
    return vector


def _read_header(file: BufferedIOBase) -> tuple[int, bool, Iterator[tuple[bytes, bytes]]]:
    """Return the dimension, whether vectors are binary, and the (word, unparsed values) entries."""
    first_line = file.readline(_MAX_LINE_BYTES).removeprefix(b"\xef\xbb\xbf")
    if header := re.fullmatch(rb"(\d+) (\d+)\s*", first_line):
        entry_count, dimension, first_line = (
            int(header[1]),
            int(header[2]),
            file.readline(_MAX_LINE_BYTES),
        )
    elif _TEXT_ROW.fullmatch(first_line):  # GloVe's files have no header
        entry_count, dimension = 0, len(first_line.split()) - 1
    else:
        raise ValueError("its first line is not the number of words and of dimensions")
    if not 2 <= dimension <= MAX_DIMENSIONS:
        raise ValueError(
            f"it has {dimension:,} dimensions, and 2 to {MAX_DIMENSIONS:,} are supported"
        )
    if _TEXT_ROW.fullmatch(first_line) and len(first_line.split()) > 2:
        return dimension, False, _iter_text_entries(file, first_line, entry_count, dimension)
    return dimension, True, _iter_binary_entries(file, first_line, entry_count, dimension)


def _iter_text_entries(
    file: BufferedIOBase, first_line: bytes, entry_count: int, dimension: int
) -> Iterator[tuple[bytes, bytes]]:
    for line in chain([first_line], iter(lambda: file.readline(_MAX_LINE_BYTES), b"")):
        word, _, values = line.rstrip().partition(b" ")
        entry_count -= bool(values)
        # A few of GloVe's entries are phrases, such as "at name@domain.com".
        if values and not (values.count(b" ") >= dimension and not _TEXT_ROW.fullmatch(line)):
            yield word, values
    if entry_count > 0:
        raise ValueError(f"it ends {entry_count:,} entries early")


def _iter_binary_entries(
    file: BufferedIOBase, buffer: bytes, entry_count: int, dimension: int
) -> Iterator[tuple[bytes, bytes]]:
    start = 0
    for remaining_count in range(entry_count, 0, -1):
        if len(buffer) - start < _MAX_LINE_BYTES:
            buffer, start = buffer[start:] + file.read(1 << 22), 0
        space_index = buffer.find(b" ", start)
        end = space_index + 1 + 4 * dimension
        if space_index < 0 or end > len(buffer):
            raise ValueError(f"it ends {remaining_count:,} entries early")
        # Some writers put a newline after each vector, and some do not.
        yield buffer[start:space_index].lstrip(b"\n"), buffer[space_index + 1 : end]
        start = end
    if (buffer[start:] + file.read(8)).strip():
        raise ValueError("it contains more entries than its first line declares")
