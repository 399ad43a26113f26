"""Three greedy baseline attacks, implemented independently of the `aimed` probe.

Each step scores every edit of one type, with no query budget, and keeps the best. The attacks
protect fewer tokens than `aimed` does, which can only make them stronger.
"""

import re
from collections import Counter

import numpy as np

TOKEN_PATTERN = re.compile(r"[\u4e00-\u9fff]|[^\W\u4e00-\u9fff]+|\S")
PROTECTED_PATTERN = re.compile(
    r".*\d.*|no|not|never|t|hoax|fake|false|[不没未无非一二三四五六七八九十百千万谣]", re.I
)
VOCABULARY_SIZE = 15_000  # the most frequent tokens, whose effects are measured once
PADDING_CANDIDATE_COUNT = 60  # the tokens with the largest effects, which each step scores


def find_editable_tokens(text):
    return [
        token for token in TOKEN_PATTERN.finditer(text) if not PROTECTED_PATTERN.fullmatch(token[0])
    ]


def generate_deletions(text, is_fake):
    return [text[: token.start()] + text[token.end() :] for token in find_editable_tokens(text)]


def generate_typos(text, is_fake):
    return [
        text[: token.start()] + typo + text[token.end() :]
        for token in find_editable_tokens(text)
        if (typo := misspell_word(token[0]))
    ]


def misspell_word(word):
    """Return `word` with a transposition or a homophone, or a falsy value if neither applies."""
    if word.isascii():
        middle = len(word) // 2
        return (
            len(word) > 2
            and word[: middle - 1] + word[middle] + word[middle - 1] + word[middle + 1 :]
        )
    # GB 2312 is ordered by pronunciation, so the next character is usually a homophone.
    encoded = word.encode("gb2312", "ignore")
    return len(encoded) == 2 and bytes([encoded[0], encoded[1] + 1]).decode("gb2312", "ignore")


def build_padding_generator(score_texts, train_texts):
    """Return a candidate generator that appends the tokens with the largest effect on the logit.

    A token's effect is measured by appending it to the first three `train_texts`.
    """
    token_counts = Counter(
        token[0].lower() for text in train_texts for token in find_editable_tokens(text)
    )
    tokens = [token for token, _ in token_counts.most_common(VOCABULARY_SIZE)]
    effects = sum(
        compute_logit(score_texts([f"{text[:300]} {token}" for token in tokens]))
        for text in train_texts[:3]
    )
    ranked_tokens = [tokens[index] for index in np.argsort(effects)]
    tokens_by_label = {
        True: ranked_tokens[:PADDING_CANDIDATE_COUNT],
        False: ranked_tokens[-PADDING_CANDIDATE_COUNT:],
    }
    return lambda text, is_fake: [
        text + " " * token.isascii() + token for token in tokens_by_label[is_fake]
    ]


def compute_logit(p_fake):
    p_fake = np.clip(p_fake, 1e-15, 1 - 1e-15)
    return np.log(p_fake / (1 - p_fake))


def is_correct_after_attack(score_texts, generate_candidates, text, is_fake, edit_budget):
    """Return whether the prediction for `text` is correct after `edit_budget` greedy edits."""
    is_correct = (score_texts([text])[0] >= 0.5) == is_fake
    for _ in range(edit_budget):
        if not is_correct or not (
            texts := [
                candidate for candidate in generate_candidates(text, is_fake) if candidate.strip()
            ]
        ):
            break
        p_fake = score_texts(texts)
        best_index = p_fake.argmin() if is_fake else p_fake.argmax()
        text, is_correct = texts[best_index], (p_fake[best_index] >= 0.5) == is_fake
    return is_correct
