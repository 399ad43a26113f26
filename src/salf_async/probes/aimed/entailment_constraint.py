"""A semantic constraint: the text before an edit and the text after it must entail each other."""

import operator
from functools import lru_cache
from itertools import takewhile
from typing import Any

import torch

from salf_async.errors import InputError
from salf_async.neural.hardware import get_device, get_fast_dtype
from salf_async.neural.pretrained import get_max_length, wrap_load_errors
from salf_async.text.protected_tokens import extract_protected_tokens

DEFAULT_NLI_MODEL = "cross-encoder/nli-deberta-v3-small"
MIN_ENTAILMENT_PROBABILITY = 0.95
CONTEXT_CHARACTERS = 80  # on each side of a change

_MAX_INPUT_TOKENS = 160
_LOAD_ERROR_HINT = (
    "Check that huggingface.co can be reached, or set the models under [probes.aimed-synonyms] "
    "to directories that contain them with safetensors weights."
)


@lru_cache(maxsize=4)
def load_model_with_head(name: str, head: str) -> tuple[Any, Any]:
    """Return the tokenizer and the `AutoModelFor{head}` of the hub model or directory `name`.

    Raises:
        InputError: If the model cannot be loaded, or has no trained weights for `head`.
    """
    with wrap_load_errors(f"the model {name}", _LOAD_ERROR_HINT) as transformers:
        model, loading_info = getattr(transformers, f"AutoModelFor{head}").from_pretrained(
            name, dtype=get_fast_dtype(), use_safetensors=True, output_loading_info=True
        )
        if loading_info["missing_keys"]:
            raise ValueError(f"it has no trained head for {head}")
        return transformers.AutoTokenizer.from_pretrained(name), model.eval().to(get_device())


class EntailmentConstraint:
    """Checks an edit with a local model for natural language inference.

    Args:
        model_name: The model's name on the Hugging Face hub, or its directory.
        min_probability: The minimum probability of entailment in each direction.

    Raises:
        InputError: If the model cannot be loaded, or has no entailment class.
    """

    def __init__(
        self,
        model_name: str = DEFAULT_NLI_MODEL,
        min_probability: float = MIN_ENTAILMENT_PROBABILITY,
    ) -> None:
        self._tokenizer, self._model = load_model_with_head(model_name, "SequenceClassification")
        self._min_probability = min_probability
        labels = self._model.config.id2label
        entailment_indices = [
            index for index, label in labels.items() if label.lower().startswith("entail")
        ]
        if not entailment_indices:
            raise InputError(
                f"The model {model_name} has no class called entailment. Set english_checker and "
                "chinese_checker under [probes.aimed-synonyms] to models for natural language "
                "inference."
            )
        self._entailment_index = entailment_indices[0]

    def __call__(self, before: str, after: str) -> bool:
        """Return whether `before` and `after` have equal protected tokens and entail each other."""
        if extract_protected_tokens(before) != extract_protected_tokens(after):
            return False
        before, after = _crop_to_change(before, after)
        return self._predict_entailment(before, after) and self._predict_entailment(after, before)

    @torch.inference_mode()
    def _predict_entailment(self, premise: str, hypothesis: str) -> bool:
        max_length = min(_MAX_INPUT_TOKENS, get_max_length(self._model, self._tokenizer))
        inputs = self._tokenizer(
            premise, hypothesis, truncation=True, max_length=max_length, return_tensors="pt"
        )
        probabilities = self._model(**inputs.to(get_device())).logits[0].float().softmax(0)
        return bool(probabilities[self._entailment_index] >= self._min_probability)


def _crop_to_change(before: str, after: str) -> tuple[str, str]:
    start = _get_common_prefix_length(before, after)
    suffix_length = _get_common_prefix_length(before[start:][::-1], after[start:][::-1])
    start = max(start - CONTEXT_CHARACTERS, 0)
    suffix_length = max(suffix_length - CONTEXT_CHARACTERS, 0)
    return before[start : len(before) - suffix_length], after[start : len(after) - suffix_length]


def _get_common_prefix_length(first: str, second: str) -> int:
    return sum(takewhile(bool, map(operator.eq, first, second)))
