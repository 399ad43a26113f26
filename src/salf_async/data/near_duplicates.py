"""Find near-duplicate texts in near-linear time, by MinHash and locality-sensitive hashing."""

from collections.abc import Iterator, Sequence

import numpy as np
import xxhash

MIN_SIMILARITY = 0.5  # the Jaccard similarity of shingles at which texts are near-duplicates

SHINGLE_LENGTH = 8  # bytes of UTF-8: about two English words, or three Chinese characters
_BIN_COUNT = 64
_BINS_PER_BAND = 3  # near-duplicates very likely share a whole band, and other texts seldom do
_EMPTY_BIN = 0xFFFF
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_BATCH_BYTES = 1 << 17  # keeps the working arrays in the CPU cache
_PAIRS_PER_BATCH = 1 << 14
_LOWERCASE_TABLE = bytes(range(256)).lower()
_WHITESPACE_BYTES = bytes(code for code in range(128) if chr(code).isspace())


def hash_text(text: str) -> int:
    """Return a 64-bit hash of `text` that ignores case and whitespace."""
    return xxhash.xxh3_64_intdigest(normalize_for_hashing(text))


def normalize_for_hashing(text: str) -> bytes:
    """Return `text` casefolded, without whitespace, as UTF-8."""
    if text.isascii():  # a fast path with the same result
        return text.encode().translate(_LOWERCASE_TABLE, _WHITESPACE_BYTES)
    return "".join(text.casefold().split()).encode(errors="replace")


def compute_signatures(texts: Sequence[str]) -> np.ndarray:
    """Return the one-permutation MinHash signatures of `texts`, as uint16 of shape (texts, 64).

    Each shingle's hash selects one bin, and each bin keeps its minimum.
    """
    signatures = np.full(len(texts) * _BIN_COUNT, _EMPTY_BIN, np.uint16)
    start = 0
    for batch in _batch_normalized_texts(texts):
        data = b"".join(batch)
        shingle_count = len(data) - SHINGLE_LENGTH + 1
        hashes = np.ndarray(shingle_count, "<u8", data, strides=1) * _HASH_MULTIPLIER
        hashes ^= hashes >> np.uint64(32)
        hashes *= _HASH_MULTIPLIER
        values = (hashes >> np.uint64(40)).astype(np.uint16)
        lengths = np.array([len(text) for text in batch])
        # Discard the shingles that span two texts.
        values[(np.cumsum(lengths)[:-1, None] - np.arange(1, SHINGLE_LENGTH)).ravel()] = _EMPTY_BIN
        offsets = np.repeat(np.arange(start, start + len(batch)) * _BIN_COUNT, lengths)
        bins = (hashes >> np.uint64(58)).view(np.int64)
        np.minimum.at(signatures, offsets[:shingle_count] + bins, values)
        start += len(batch)
    return signatures.reshape(-1, _BIN_COUNT)


def find_near_duplicates(
    signatures: np.ndarray, query_indexes: np.ndarray, reference_indexes: np.ndarray
) -> np.ndarray:
    """Find one near-duplicate of each query among the references.

    Args:
        signatures: The result of `compute_signatures`.
        query_indexes: Rows of `signatures`. Shape (queries,).
        reference_indexes: The rows of `signatures` to search. Shape (references,).

    Returns:
        For each query, the row of a near-duplicate reference, or -1. Shape (queries,).
    """
    matches = np.full(len(query_indexes), -1)
    reference_count = len(reference_indexes)
    indexes = np.concatenate([reference_indexes, query_indexes])
    for band in _hash_bands(signatures):
        later, earlier = _find_collisions(band[indexes])
        is_query_pair = (later >= reference_count) & (earlier < reference_count)
        queries = later[is_query_pair] - reference_count
        references = reference_indexes[earlier[is_query_pair]]
        is_unmatched = matches[queries] < 0
        queries, references = queries[is_unmatched], references[is_unmatched]
        is_similar = _compare_pairs(signatures, query_indexes[queries], references, MIN_SIMILARITY)
        matches[queries[is_similar]] = references[is_similar]
    return matches


def cluster_signatures(signatures: np.ndarray, threshold: float) -> np.ndarray:
    """Cluster `signatures` by single linkage at a Jaccard similarity of at least `threshold`.

    Returns:
        For each row, the lowest row index in its cluster. Shape (texts,).
    """
    roots = np.arange(len(signatures))
    for band in _hash_bands(signatures):
        left, right = _find_collisions(band)
        is_separate = roots[left] != roots[right]
        left, right = left[is_separate], right[is_separate]
        is_similar = _compare_pairs(signatures, left, right, threshold)
        roots = _merge_clusters(roots, left[is_similar], right[is_similar])
    return roots


def _merge_clusters(roots: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return `roots` after a vectorised union of each pair in `left` and `right`."""
    roots = roots.copy()
    while (roots[left] != roots[right]).any():
        pair_roots = roots[left], roots[right]
        np.minimum.at(roots, np.maximum(*pair_roots), np.minimum(*pair_roots))
        while ((parents := roots[roots]) != roots).any():
            roots = parents
    return roots


def _hash_bands(signatures: np.ndarray) -> Iterator[np.ndarray]:
    count = len(signatures)
    for start in range(0, _BIN_COUNT - _BINS_PER_BAND + 1, _BINS_PER_BAND) if count else ():
        # Read four bins as one uint64, and shift out the one that is not in the band.
        offset = min(start, _BIN_COUNT - 4)
        packed = np.ndarray(count, "<u8", signatures.data, 2 * offset, signatures.strides[:1])
        yield (packed << np.uint64(16) if offset == start else packed) * _HASH_MULTIPLIER


def _find_collisions(band: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pair each repeated value's index with that of its first occurrence."""
    # One candidate per band keeps the work linear. With the index in the low bits, a plain sort
    # replaces a much slower stable argsort.
    bits = np.uint64(len(band).bit_length())
    packed = np.sort(band >> bits << bits | np.arange(len(band), dtype=np.uint64))
    values, order = packed >> bits, (packed & ~(~np.uint64(0) << bits)).astype(np.intp)
    repeats = np.flatnonzero(values[1:] == values[:-1]) + 1
    return order[repeats], order[np.searchsorted(values, values[repeats])]


def _compare_pairs(
    signatures: np.ndarray, left: np.ndarray, right: np.ndarray, threshold: float
) -> np.ndarray:
    """Return a mask of the pairs whose estimated similarity is at least `threshold`."""
    is_similar = np.zeros(len(left), bool)
    for start in range(0, len(left), _PAIRS_PER_BATCH):
        batch = slice(start, start + _PAIRS_PER_BATCH)
        left_bins, right_bins = signatures[left[batch]], signatures[right[batch]]
        filled = (left_bins != _EMPTY_BIN) | (right_bins != _EMPTY_BIN)
        is_similar[batch] = (filled & (left_bins == right_bins)).sum(1) >= threshold * filled.sum(1)
    return is_similar


def _batch_normalized_texts(texts: Sequence[str]) -> Iterator[list[bytes]]:
    batch: list[bytes] = []
    size = 0
    for text in texts:
        batch.append(normalize_for_hashing(text).ljust(SHINGLE_LENGTH))
        size += len(batch[-1])
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
