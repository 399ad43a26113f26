"""Compare the entailment constraint of `aimed-synonyms` with human labels of meaning preservation.

The pairs and their labels are from CheckThat! 2024 (GateNLP). The constraint's model and threshold
were tuned on half of the original texts, and this script evaluates the other half.
"""

import json
import re
import zlib

import numpy as np

from salf_async.probes.aimed.entailment_constraint import EntailmentConstraint
from salf_async.settings import load_settings


def is_word_substitution(before, after):
    """Return whether 1 to 3 words differ, with the word count and `isascii()` unchanged."""
    original_words, edited_words = re.findall(r"\w+", before), re.findall(r"\w+", after)
    is_comparable = before.isascii() == after.isascii() and len(original_words) == len(edited_words)
    return (
        is_comparable
        and 1
        <= sum(
            original != edited
            for original, edited in zip(original_words, edited_words, strict=True)
        )
        <= 3
    )


path = load_settings().data_dir / "meaning-pairs" / "pairs.jsonl"
rows = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
rows = [row for row in rows if zlib.crc32(row["original_samples"].encode()) % 2]
pairs = [(row["original_samples"], row["adversarial_samples"]) for row in rows]
preserves_meaning = np.array([row["agreed_labels"] == 0 for row in rows])
constraint = EntailmentConstraint()
is_accepted = np.array([constraint(*pair) for pair in pairs])
is_substitution = np.array([is_word_substitution(*pair) for pair in pairs])
for subset_name, subset in (
    ("all pairs", np.ones(len(rows), bool)),
    ("swapped words", is_substitution),
):
    print(
        f"{subset_name}: of {subset.sum()}, "
        f"people say that {(subset & preserves_meaning).sum()} keep the meaning. "
        f"The check passes {(subset & is_accepted).sum()}: "
        f"precision {preserves_meaning[subset & is_accepted].mean():.3f}, "
        f"recall {is_accepted[subset & preserves_meaning].mean():.3f}"
    )
