"""Occlusion: measure the effect of words on any detector by scoring the text without them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from salf_async.items import Item
from salf_async.protocols import Attribution, Detector, Floats
from salf_async.text import tokens

_MAX_BATCH_CHARACTERS = 5_000_000
_END_LENGTH_DIVISORS = (1, 2, 5)  # spans at the ends have the maximum length divided by these
_BRANCHING_FACTOR = 6  # the number of windows into which each search step divides a window

_Window = tuple[int, int]  # the start and stop of a slice of words


def _remove_spans(item: Item, spans: Sequence[tokens.Span]) -> Item:
    text, segments, offset = item.text, [], 0
    for start, end in spans:
        segments.append(text[offset:start])
        # A doubled space is removed too, or the detector might react to it.
        doubles_space = (start == 0 or text[start - 1].isspace()) and text[end : end + 1] == " "
        offset = end + doubles_space
    return item.derive("".join(segments) + text[offset:], "masked")


async def _score_occlusions(
    detector: Detector, occlusions: Sequence[tuple[Item, Sequence[tokens.Span]]]
) -> Floats:
    max_length = max((len(item.text) + 1 for item, _ in occlusions), default=1)
    batch_size = max(1, _MAX_BATCH_CHARACTERS // max_length)
    batches = [
        await detector.score([_remove_spans(*o) for o in occlusions[start : start + batch_size]])
        for start in range(0, len(occlusions), batch_size)
    ]
    return np.concatenate([np.empty(0), *(scores.p_fake for scores in batches)])


async def compute_attribution(
    detector: Detector, item: Item, p_fake: float, query_budget: int
) -> Attribution:
    """Measure the effect of each distinct word of `item` by removing all of its occurrences.

    Args:
        detector: The detector to explain.
        item: The item to explain.
        p_fake: The score of the unchanged item.
        query_budget: The maximum number of queries. With more distinct words than this, half of
            the queries remove groups of words, and the others the words of the strongest groups.

    Returns:
        The effects, which are NaN for unmeasured words and for abstentions.
    """
    spans_by_word: dict[str, list[tokens.Span]] = {}
    for word, span in zip(
        tokens.split_words(item.text), tokens.find_word_spans(item.text), strict=True
    ):
        spans_by_word.setdefault(word, []).append(span)
    spans = list(spans_by_word.values())

    async def measure_effects(groups: Sequence[Sequence[int]]) -> Floats:
        occlusions = [
            (item, sorted(span for index in group for span in spans[index])) for group in groups
        ]
        return np.asarray(p_fake - await _score_occlusions(detector, occlusions))

    indices = list(range(len(spans)))
    if len(spans) > query_budget:
        groups = [group.tolist() for group in np.array_split(indices, query_budget // 2)]
        order = np.argsort(-np.abs(await measure_effects(groups)), kind="stable")
        indices = [index for rank in order for index in groups[rank]][: query_budget - len(groups)]
    effects = np.full(len(spans), np.nan)
    effects[indices] = await measure_effects([[index] for index in indices])
    return Attribution(list(spans_by_word), effects, p_fake)


@dataclass
class CriticalSpan:
    """The consecutive words whose removal moves a score furthest towards the other class.

    Attributes:
        p_fake: The score of the unchanged text.
        p_fake_without_span: The score without `span`.
        span: Character offsets, which are (0, 0) if no removal moves the score that way.
    """

    p_fake: float
    p_fake_without_span: float
    span: tokens.Span = (0, 0)


def _split_window(first: int, last: int, span_length: int) -> list[_Window]:
    """Return overlapping windows, so that one of them contains each span in `first:last`."""
    step = math.ceil((last - first - span_length + 1) / _BRANCHING_FACTOR)
    starts = range(first, last - span_length + 1, step)
    return [(start, min(start + step + span_length - 1, last)) for start in starts]


def _list_end_windows(word_count: int, span_length: int) -> list[_Window]:
    # Shorter spans are included, since a full one may remove the text's own evidence together
    # with a short added phrase.
    lengths = [math.ceil(span_length / divisor) for divisor in _END_LENGTH_DIVISORS]
    return [
        window for length in lengths for window in ((0, length), (word_count - length, word_count))
    ]


def count_span_search_queries(text: str) -> int:
    """Return the maximum number of queries of `find_critical_spans` for `text`, itself included."""
    word_count = len(tokens.split_words(text))
    depth = max(1, math.ceil(math.log(max(word_count, 1), _BRANCHING_FACTOR)))
    return 1 + 2 * len(_END_LENGTH_DIVISORS) + _BRANCHING_FACTOR * depth


async def find_critical_spans(
    detector: Detector, items: Sequence[Item], max_words: int
) -> list[CriticalSpan]:
    """Find the critical span of each item, with queries that are logarithmic in its length.

    Both ends of a text are always tried. Between them, the search repeatedly divides the window
    whose removal has the largest effect.

    Args:
        detector: The detector to explain.
        items: The items, which are searched together in batches.
        max_words: The maximum length of a span, which is also at most half of an item's words.
    """
    results = [CriticalSpan(p, p) for p in (await detector.score(items)).p_fake.tolist()]
    word_spans = [tokens.find_word_spans(item.text) for item in items]
    span_lengths = [min(max_words, len(spans) // 2) for spans in word_spans]
    pending = {
        index: [*_list_end_windows(len(spans), length), *_split_window(0, len(spans), length)]
        for index, (spans, length) in enumerate(zip(word_spans, span_lengths, strict=True))
        if length and not math.isnan(results[index].p_fake)
    }
    while pending:
        queries = [
            (index, window)
            for index, windows in pending.items()
            for window in dict.fromkeys(windows)
        ]
        spans = [_get_window_span(items[i], word_spans[i], *window) for i, window in queries]
        scores = await _score_occlusions(
            detector, [(items[i], [span]) for (i, _), span in zip(queries, spans, strict=True)]
        )
        best_windows: dict[int, tuple[float, _Window]] = {}  # among those that are still too long
        for (index, window), span, p_fake in zip(queries, spans, scores.tolist(), strict=True):
            result = results[index]
            sign = 1 if result.p_fake >= detector.threshold else -1
            if window[1] - window[0] <= span_lengths[index]:
                if sign * p_fake < sign * result.p_fake_without_span:
                    result.p_fake_without_span, result.span = p_fake, span
            elif sign * p_fake < best_windows.get(index, (math.inf,))[0]:
                best_windows[index] = sign * p_fake, window
        pending = {
            index: _split_window(*window, span_lengths[index])
            for index, (_, window) in best_windows.items()
        }
    return results


def _get_window_span(
    item: Item, word_spans: Sequence[tokens.Span], first: int, last: int
) -> tokens.Span:
    """Return the character offsets of the words `first:last`, including their punctuation."""
    start = word_spans[first][0] if first else 0
    end = word_spans[last][0] if last < len(word_spans) else len(item.text)
    return start, end
