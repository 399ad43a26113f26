"""Large-margin training of the bounded linear model.

An edit changes the sum by the same bound in every text, so the worst-case margin is the clean
margin minus a constant. A logistic loss at a high temperature therefore optimises it directly.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
from scipy import sparse
from scipy.special import expit

from salf_async.detectors.certified import features
from salf_async.detectors.certified.bounded_linear_model import BoundedLinearModel, bound_weights
from salf_async.items import Item, get_prompt_language
from salf_async.protocols import Floats, Ints, ProgressCallback
from salf_async.text.ngrams import SparseMatrix

STEP_COUNT = 120

# These were chosen by cross-validation on the training splits of Weibo21, CED and GossipCop.
_LEARNING_RATE = 0.4
_L2_PENALTY = {"pair": 0.0005, "word": 0.2}
_HALF_DROPOUT_FREQUENCY = {
    "pair": 1,
    "word": 4,
}  # a coefficient with this document frequency is dropped in half of the steps
_FEATURES_PER_TEMPERATURE = {"pair": 24, "word": 12}  # longer texts allow a higher temperature
_PREFIX_PENALTY = 40
_MIN_WORD_LENGTH = 3  # a shorter word is a prefix of too many others, and constrains them
_MIN_LANGUAGE_FRACTION = 0.1  # a rarer language gets no part of the weight bound


@dataclass(frozen=True)
class _FeatureBlock:
    """The training data of one feature type: words or character pairs.

    Attributes:
        counts: Occurrence counts, of shape (text_count, feature_count).
        composition: The coefficients that sum to each feature's coefficient, of shape
            (feature_count, coefficient_count).
        bound: The maximum absolute weight of a feature.
        l2_penalties: The penalty of each coefficient, of shape (coefficient_count,).
        keep_probabilities: The probability that a step uses each coefficient, of the same shape.
        temperature: This block's contribution to the loss temperature.
    """

    counts: SparseMatrix
    composition: SparseMatrix
    bound: float
    l2_penalties: Floats
    keep_probabilities: Floats
    temperature: float


def train_bounded_model(
    items: Sequence[Item],
    sample_weights: Floats,
    character_penalty: float,
    seed: int,
    advance: ProgressCallback,
) -> BoundedLinearModel:
    """Train a bounded linear model.

    Args:
        items: The labelled training items.
        sample_weights: The weight of each item in the loss, of shape (item_count,).
        character_penalty: The L2 penalty on the coefficient of a single character.
        seed: The seed of the dropout masks.
        advance: Receives progress, `STEP_COUNT` in total.

    Returns:
        The model. Its bound is divided between words and pairs by the fraction of Chinese texts.
    """
    texts = [item.text for item in items]
    chinese_fraction = float(np.mean([get_prompt_language(text) == "zh" for text in texts]))
    if min(chinese_fraction, 1 - chinese_fraction) < _MIN_LANGUAGE_FRACTION:
        chinese_fraction = round(chinese_fraction)
    group_indexes = np.unique([item.root_id for item in items], return_inverse=True)[1]
    group_matrix = _build_count_matrix(
        group_indexes, np.arange(len(items)), group_indexes.max() + 1
    )
    empty_texts = [""] * len(texts)
    words, word_block = _build_word_block(
        texts if chinese_fraction < 1 else empty_texts, group_matrix, 1 - chinese_fraction
    )
    keys, pair_block = _build_pair_block(
        texts if chinese_fraction else empty_texts,
        group_matrix,
        chinese_fraction,
        character_penalty,
    )
    advance(0)

    prefix_pairs = _find_prefix_pairs(words)
    signs = np.array([1.0 if item.label else -1.0 for item in items])
    temperature = max(1.0, word_block.temperature + pair_block.temperature)
    coefficients, bias = _optimize_coefficients(
        [word_block, pair_block], prefix_pairs, signs, sample_weights, temperature, seed, advance
    )
    weights = _enforce_prefix_bound(
        bound_weights(coefficients[: len(words)], word_block.bound), prefix_pairs, word_block
    )
    word_weights = {
        word: weight for word, weight in zip(words, weights.tolist(), strict=True) if weight
    }
    return BoundedLinearModel(
        word_weights, keys, coefficients[len(words) :], pair_block.bound, bias, temperature
    )


def _build_count_matrix(rows: Ints, columns: Ints, row_count: int) -> SparseMatrix:
    ones = np.ones(len(rows), np.float32)
    return sparse.csr_array((ones, (rows, columns)), (row_count, columns.max(initial=-1) + 1))


def _count_document_frequencies(group_matrix: SparseMatrix, counts: SparseMatrix) -> Ints:
    """Count the items that contain each column. An item and its rewrites count once."""
    return np.bincount((group_matrix @ counts).indices, minlength=counts.shape[1])


def _build_pair_block(
    texts: Sequence[str],
    group_matrix: SparseMatrix,
    bound_fraction: float,
    character_penalty: float,
) -> tuple[Ints, _FeatureBlock]:
    pairs, rows = features.extract_pairs(texts)
    unique_pairs, columns = np.unique(pairs, return_inverse=True)
    counts = _build_count_matrix(rows, columns, len(texts))
    keys, key_indexes = np.unique(
        np.append(unique_pairs, features.split_pairs(unique_pairs)), return_inverse=True
    )
    composition = _build_count_matrix(
        np.tile(np.arange(len(unique_pairs)), 3), key_indexes, len(unique_pairs)
    )
    frequencies = _count_document_frequencies(group_matrix, counts @ composition)
    l2_penalties = np.where(keys >> features.CHARACTER_BITS, _L2_PENALTY["pair"], character_penalty)
    keep_probabilities = frequencies / (frequencies + _HALF_DROPOUT_FREQUENCY["pair"])
    temperature = bound_fraction * len(pairs) / len(texts) / _FEATURES_PER_TEMPERATURE["pair"]
    return keys, _FeatureBlock(
        counts, composition, bound_fraction / 4, l2_penalties, keep_probabilities, temperature
    )


def _build_word_block(
    texts: Sequence[str], group_matrix: SparseMatrix, bound_fraction: float
) -> tuple[list[str], _FeatureBlock]:
    column_by_word: dict[str, int] = defaultdict(count().__next__)
    text_words = map(features.extract_training_words, texts)
    text_columns = [
        np.fromiter(map(column_by_word.__getitem__, words), np.int32) for words in text_words
    ]
    rows = np.arange(len(texts)).repeat([len(columns) for columns in text_columns])
    counts = _build_count_matrix(rows, np.concatenate(text_columns), len(texts))
    frequencies = _count_document_frequencies(group_matrix, counts)
    is_long = np.array([len(word) >= _MIN_WORD_LENGTH for word in column_by_word], bool)
    # A word that occurs in one text does not generalise, but a small dataset has few others.
    is_kept = is_long & (frequencies >= (2 if group_matrix.shape[0] >= 100 else 1))
    words = [word for word, keep in zip(column_by_word, is_kept, strict=True) if keep]
    composition = sparse.eye_array(len(words), dtype=np.float32, format="csr")
    l2_penalties = np.full(len(words), _L2_PENALTY["word"])
    keep_probabilities = frequencies[is_kept] / (
        frequencies[is_kept] + _HALF_DROPOUT_FREQUENCY["word"]
    )
    temperature = (
        bound_fraction
        * float(counts.sum(0)[is_long].sum())
        / len(texts)
        / _FEATURES_PER_TEMPERATURE["word"]
    )
    return words, _FeatureBlock(
        counts[:, is_kept],
        composition,
        bound_fraction / 2,
        l2_penalties,
        keep_probabilities,
        temperature,
    )


def _find_prefix_pairs(words: Sequence[str]) -> Ints:
    """Return (2, pair_count) indexes of words and their prefixes, which an edit can interchange."""
    index_by_word = {word: index for index, word in enumerate(words)}
    lengths = sorted({len(word) for word in words})
    pairs = [
        (index, index_by_word[word[:length]])
        for word, index in index_by_word.items()
        for length in lengths
        if length < len(word) and word[:length] in index_by_word
    ]
    return np.array(pairs, np.int64).reshape(-1, 2).T


def _optimize_coefficients(
    blocks: Sequence[_FeatureBlock],
    prefix_pairs: Ints,
    signs: Floats,
    sample_weights: Floats,
    temperature: float,
    seed: int,
    advance: ProgressCallback,
) -> tuple[Floats, float]:
    """Fit the coefficients and bias by Adam. Dropout of rare features prevents memorisation."""
    counts = sparse.hstack([block.counts * np.float32(block.bound) for block in blocks], "csr")
    composition = sparse.block_diag([block.composition for block in blocks], "csr")
    l2_penalties = np.concatenate([block.l2_penalties for block in blocks])
    keep_probabilities = np.concatenate([block.keep_probabilities for block in blocks])
    prefix_penalties = _PREFIX_PENALTY / np.sqrt(
        1 - keep_probabilities[prefix_pairs].min(0)
    )  # frequent words get larger penalties, as their loss gradients are larger
    rng = np.random.default_rng(seed)
    parameters = np.zeros(len(keep_probabilities) + 1, np.float32)
    coefficients = parameters[:-1]
    first_moment, second_moment = np.zeros((2, len(parameters)))
    for step in range(1, STEP_COUNT + 1):
        dropout_mask = rng.random(len(keep_probabilities), np.float32) < keep_probabilities
        weights = np.tanh(composition @ (coefficients * dropout_mask))
        margins = signs * (counts @ weights + parameters[-1])
        residuals = (-sample_weights * signs * expit(-margins / temperature)).astype(np.float32)
        gradient = composition.T @ (counts.T @ residuals * (1 - weights**2)) * dropout_mask
        gradient = np.append(
            gradient
            + l2_penalties * coefficients
            + _compute_prefix_gradient(coefficients, prefix_pairs, prefix_penalties),
            residuals.sum(),
        )
        first_moment += 0.2 * (gradient - first_moment)
        second_moment += 0.01 * (gradient**2 - second_moment)
        learning_rate = _LEARNING_RATE * min(1, 2.02 - 2 * step / STEP_COUNT)
        parameters -= (
            learning_rate
            * first_moment
            / (1 - 0.8**step)
            / (np.sqrt(second_moment / (1 - 0.99**step)) + 1e-3)
        )
        advance(1)
    return coefficients, float(parameters[-1])


def _compute_prefix_gradient(
    coefficients: Floats, prefix_pairs: Ints, prefix_penalties: Floats
) -> Floats:
    """Return the gradient of a soft prefix bound, which leaves little for the hard one to clip."""
    weights = np.tanh(coefficients[prefix_pairs])
    differences = weights - weights[::-1]
    gradients = prefix_penalties * (differences - differences.clip(-1, 1)) * (1 - weights**2)
    return np.asarray(
        np.bincount(prefix_pairs.ravel(), gradients.ravel(), len(coefficients)), float
    )


def _enforce_prefix_bound(weights: Floats, prefix_pairs: Ints, word_block: _FeatureBlock) -> Floats:
    """Clip the rarer word of each prefix pair, so that their weights differ by at most the bound.

    The certificate needs this where an edit splits, joins or extends words. A weight only moves
    towards zero, which cannot violate the bound of an earlier pair.
    """
    weights = weights.copy()
    bound = float(bound_weights(np.array(np.inf), word_block.bound))
    for pair in prefix_pairs.T:
        rare, common = pair[np.argsort(word_block.keep_probabilities[pair])]
        weights[rare] = np.clip(weights[rare], weights[common] - bound, weights[common] + bound)
    return weights
