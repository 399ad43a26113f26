"""Mine the words and word n-grams whose document frequency differs most between the classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from salf_async.items import Item, Label, get_prompt_language
from salf_async.text import tokens

_MAX_NGRAM_LENGTH = 6  # segments
_MAX_CORPUS_SEGMENTS = 600_000
_SEGMENTS_PER_END = 500  # only this many are read from each end of a long text
_KEYWORDS_PER_LENGTH = 2000  # for each class
_SMOOTHING = 0.01  # added to both frequencies, so that a rare n-gram cannot rank first


@dataclass(frozen=True)
class ClassKeyword:
    """A word or n-gram that is more frequent in one class.

    Attributes:
        text: The n-gram, with its case and punctuation.
        document_frequencies: The fractions of real and of fake items that contain it.
        is_single_word: Whether it is one segment.
    """

    text: str
    document_frequencies: tuple[float, float]
    is_single_word: bool


def mine_class_keywords(items: Sequence[Item]) -> dict[Label, list[ClassKeyword]]:
    """Find each class's keywords.

    Args:
        items: Labelled items, which are read in order up to a limit on their total length.

    Returns:
        For each label, its keywords in descending order of their absolute log frequency ratio.
    """
    ids_by_segment: dict[str, int] = {}
    id_list: list[int] = []
    text_lengths: list[int] = []
    for item in items:
        segments = _split_segments(item.text)
        id_list += [ids_by_segment.setdefault(segment, len(ids_by_segment)) for segment in segments]
        text_lengths.append(len(segments))
        if len(id_list) >= _MAX_CORPUS_SEGMENTS:
            break
    vocabulary, segment_ids = list(ids_by_segment), np.array(id_list, np.int64)
    text_count = len(text_lengths)
    text_indices = np.repeat(np.arange(text_count), text_lengths)
    labels = np.array([item.label for item in items[:text_count]], np.int64)
    class_sizes = np.maximum(np.bincount(labels, minlength=2), 1)
    distances_to_end = np.cumsum(text_lengths)[text_indices] - np.arange(len(segment_ids))
    keywords: dict[str, tuple[float, ClassKeyword]] = {}  # by text, with the log ratio
    starts, ngram_ids = np.arange(len(segment_ids)), np.zeros(len(segment_ids), np.int64)
    for length in range(1, _MAX_NGRAM_LENGTH + 1):
        keys = ngram_ids * len(vocabulary) + segment_ids[starts + length - 1]
        _, first_indices, ngram_ids = np.unique(keys, return_index=True, return_inverse=True)
        pair_ngrams, pair_texts = np.divmod(
            np.unique(ngram_ids * text_count + text_indices[starts]), text_count
        )
        counts = np.bincount(
            2 * pair_ngrams + labels[pair_texts], minlength=2 * len(first_indices)
        ).reshape(-1, 2)
        frequencies, is_frequent = counts / class_sizes, counts.sum(axis=1) >= 2
        log_ratios = (
            np.log((frequencies[:, 1] + _SMOOTHING) / (frequencies[:, 0] + _SMOOTHING))
            * is_frequent
        )
        order = np.argsort(log_ratios, kind="stable")
        for index in {
            *order[:_KEYWORDS_PER_LENGTH].tolist(),
            *order[-_KEYWORDS_PER_LENGTH:].tolist(),
        }:
            start = starts[first_indices[index]]
            segments = [vocabulary[segment_id] for segment_id in id_list[start : start + length]]
            keyword = ClassKeyword(
                _join_segments(segments), tuple(frequencies[index].tolist()), length == 1
            )
            if log_ratios[index] and keyword.text:
                keywords.setdefault(keyword.text, (float(log_ratios[index]), keyword))
                _remove_subsumed_ngrams(keyword, segments, keywords)
        is_extended = is_frequent[ngram_ids] & (distances_to_end[starts] > length)
        starts, ngram_ids = starts[is_extended], ngram_ids[is_extended]
    ranked = sorted(keywords.values(), key=lambda pair: (-abs(pair[0]), pair[1].text))
    return {
        label: [keyword for log_ratio, keyword in ranked if Label(log_ratio > 0) == label]
        for label in Label
    }


def _remove_subsumed_ngrams(
    keyword: ClassKeyword, segments: list[str], keywords: dict[str, tuple[float, ClassKeyword]]
) -> None:
    """Remove the prefix and suffix of `keyword` if they rarely occur outside it."""
    for text in {_join_segments(segments[1:]), _join_segments(segments[:-1])} - {keyword.text}:
        shorter = keywords[text][1] if text in keywords else None
        if (
            shorter
            and not shorter.is_single_word
            and sum(keyword.document_frequencies) >= 0.9 * sum(shorter.document_frequencies)
        ):
            del keywords[text]


def _split_segments(text: str) -> list[str]:
    """Keep case and punctuation, since a detector may rely on "(Wire) -" and not on "wire"."""
    if get_prompt_language(text) == "en":
        segments = [word + " " for word in text.split()]
    else:
        boundaries = sorted(
            {0, len(text), *(offset for span in tokens.find_word_spans(text) for offset in span)}
        )
        segments = [text[start:end] for start, end in pairwise(boundaries)]
    if len(segments) <= 2 * _SEGMENTS_PER_END:
        return segments
    return segments[:_SEGMENTS_PER_END] + segments[-_SEGMENTS_PER_END:]


def _join_segments(segments: list[str]) -> str:
    return " ".join("".join(segments).split())
