"""`arg` (Hu et al., 2024): a small model learns how much to rely on an LLM's rationales."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from salf_async.detectors.arg.rationales import (
    PERSPECTIVE_PROMPTS,
    VERDICTS,
    Rationale,
    RationaleSource,
    check_rationale_coverage,
)
from salf_async.detectors.cloning import clone
from salf_async.detectors.top_layer import (
    AttentionPool,
    TopLayerDetector,
    TopLayerOptions,
    build_mlp_head,
    encode_examples,
)
from salf_async.errors import Status
from salf_async.items import Item, PromptLanguage, get_main_prompt_language
from salf_async.neural import training
from salf_async.neural.encoder import Encoder
from salf_async.neural.training import Examples, binary_cross_entropy
from salf_async.protocols import Context, Demand, Scores


class ArgHyperparameters(NamedTuple):
    """The learning rate, and the weights of the auxiliary losses."""

    learning_rate: float
    usefulness_weight: float
    verdict_weight: float
    distillation_weight: float


PUBLISHED_HYPERPARAMETERS: dict[PromptLanguage, ArgHyperparameters] = {
    "en": ArgHyperparameters(5e-5, 1.5, 1.0, 1.0),
    "zh": ArgHyperparameters(2e-5, 2.2, 1.8, 15.0),
}


class _PooledCrossAttention(nn.Module):
    """Cross-attention from one text to another, averaged over the first text's tokens."""

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.query, self.key = (
            nn.Linear(hidden_size, hidden_size),
            nn.Linear(hidden_size, hidden_size),
        )
        self.value = nn.Linear(hidden_size, hidden_size)

    def forward(
        self, query_states: Tensor, query_mask: Tensor, key_states: Tensor, mask: Tensor
    ) -> Tensor:
        # This equals attending and then averaging, with one value projection for the whole text
        # instead of one for each token.
        scores = self.query(query_states) @ self.key(key_states).mT / key_states.shape[-1] ** 0.5
        weights = scores.masked_fill(~mask[:, None], -torch.inf).softmax(2) * query_mask[..., None]
        weights = weights.sum(1) / query_mask.sum(1, keepdim=True)
        return torch.as_tensor(self.value((weights[..., None] * key_states).sum(1)))


class _RationaleBranch(nn.Module):
    """The modules of one rationale perspective."""

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.advice, self.appraisal = (
            _PooledCrossAttention(hidden_size),
            _PooledCrossAttention(hidden_size),
        )
        self.gate, self.usefulness = build_mlp_head(hidden_size), build_mlp_head(hidden_size)
        self.verdict_pool, self.verdict = (
            AttentionPool(hidden_size),
            build_mlp_head(hidden_size, len(VERDICTS)),
        )

    def forward(
        self, article: Tensor, article_mask: Tensor, rationale: Tensor, mask: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the gated rationale vector, the usefulness logit and the verdict logits."""
        usefulness_vector = self.appraisal(rationale, mask, article, article_mask)
        rationale_vector = self.advice(article, article_mask, rationale, mask)
        verdict_logits = self.verdict(self.verdict_pool(rationale, mask))
        return (
            rationale_vector * self.gate(usefulness_vector).sigmoid(),
            self.usefulness(usefulness_vector)[:, 0],
            verdict_logits,
        )


class ArgNetwork(training.Network):
    """The ARG classifier.

    Its inputs are token states (batch, token, hidden_size) and a mask (batch, token) for the
    article, then for each rationale. Training adds the LLM's verdicts (batch, perspective).
    """

    mixed_precision = True

    def __init__(
        self,
        encoder: Encoder,
        hyperparameters: ArgHyperparameters = PUBLISHED_HYPERPARAMETERS["en"],
    ) -> None:
        super().__init__()
        self.hyperparameters = hyperparameters
        self.top, self.rationale_top = encoder.copy_last_layer(), encoder.copy_last_layer()
        self.experts = nn.ModuleList(
            _RationaleBranch(encoder.hidden_size) for _ in PERSPECTIVE_PROMPTS
        )
        self.pool, self.combine = (
            AttentionPool(encoder.hidden_size),
            AttentionPool(encoder.hidden_size),
        )
        self.head = build_mlp_head(encoder.hidden_size)

    def _run_branches(self, inputs: Sequence[Tensor]) -> tuple[Tensor, list[tuple[Tensor, ...]]]:
        article, article_mask = self.top(*inputs[:2]), inputs[1]
        branch_outputs = [
            branch(article, article_mask, self.rationale_top(states, mask), mask)
            for branch, states, mask in zip(self.experts, inputs[2::2], inputs[3::2], strict=False)
        ]
        pooled_vectors = [
            self.pool(article, article_mask),
            *(gated_vector for gated_vector, _, _ in branch_outputs),
        ]
        return self.combine(
            torch.stack([vector.float() for vector in pooled_vectors], 1)
        ), branch_outputs

    def compute_features(self, *inputs: Tensor) -> Tensor:
        """Return the vectors that the head classifies, of shape (batch, hidden_size)."""
        return self._run_branches(inputs)[0]

    def forward(self, *inputs: Tensor) -> Tensor:
        return torch.squeeze(self.head(self.compute_features(*inputs)), 1)

    def compute_loss(self, labels: Tensor, *inputs: Tensor) -> Tensor:
        features, branch_outputs = self._run_branches(inputs)
        loss = binary_cross_entropy(self.head(features)[:, 0], labels)
        for (_, usefulness_logit, verdict), llm_verdicts in zip(
            branch_outputs, inputs[-1].T, strict=True
        ):
            auxiliary_loss = self.hyperparameters.usefulness_weight * binary_cross_entropy(
                usefulness_logit, (llm_verdicts == labels).float()
            )
            auxiliary_loss = (
                auxiliary_loss
                + self.hyperparameters.verdict_weight
                * nn.functional.cross_entropy(verdict, llm_verdicts)
            )
            loss = loss + auxiliary_loss / len(PERSPECTIVE_PROMPTS)
        return loss


class ArgOptions(TopLayerOptions):
    """The settings under `detectors.arg` and `detectors.arg-d`."""

    learning_rate: float = Field(0, ge=0, le=1)  # 0: the published rate for the data's language
    characters: int = Field(4000, ge=50)  # the length of the article prefix sent to the LLM
    rationale_tokens: int = Field(300, ge=16)


class ArgDetector(TopLayerDetector):
    """Classifies an article with two rationales, which come from the data or from an LLM."""

    Options = ArgOptions

    def __init__(self, context: Context, options: ArgOptions) -> None:
        super().__init__(context, options)
        self._rationale_source = RationaleSource(
            context, options.characters, options.rationale_tokens
        )

    def demand(self, items: Sequence[Item]) -> list[Demand]:
        return self._rationale_source.demand(items)

    def _build_network(self, encoder: Encoder) -> training.Network:
        return ArgNetwork(encoder)

    def _select_hyperparameters(
        self, train: Sequence[Item]
    ) -> tuple[ArgHyperparameters, training.TrainingOptions]:
        hyperparameters = PUBLISHED_HYPERPARAMETERS[
            get_main_prompt_language([item.text for item in train])
        ]
        learning_rate = self.options.learning_rate or hyperparameters.learning_rate
        return hyperparameters, self.options.model_copy(update={"learning_rate": learning_rate})

    async def fit(self, train: Sequence[Item], valid: Sequence[Item]) -> Self:
        encoder = await self._select_encoder(train)
        network, _ = await self._train_network(encoder, train, valid)
        return clone(self, _model=(encoder, network))

    async def _train_network(
        self, encoder: Encoder, train: Sequence[Item], valid: Sequence[Item]
    ) -> tuple[ArgNetwork, Examples]:
        """Return the trained network and its training examples."""
        hyperparameters, training_options = self._select_hyperparameters(train)
        rationales = await self._rationale_source.fetch_rationales(train)
        check_rationale_coverage(rationales)
        train_examples = await self._build_examples(encoder, train, rationales)
        valid_examples = await self._build_examples(
            encoder, valid, await self._rationale_source.fetch_rationales(valid)
        )
        build_network = partial(ArgNetwork, encoder, hyperparameters)
        return await training.train_network(
            self._context, build_network, train_examples, valid_examples, training_options
        ), train_examples

    async def _build_examples(
        self, encoder: Encoder, items: Sequence[Item], rationales: list[list[Rationale]]
    ) -> Examples:
        verdicts = np.array(
            [[rationale.verdict for rationale in column] for column in rationales], np.int64
        ).T
        return await encode_examples(
            self._context, encoder, items, _build_text_columns(items, rationales), [verdicts]
        )

    async def score(self, items: Sequence[Item]) -> Scores:
        rationales = await self._rationale_source.fetch_rationales(items)
        p_fake = await self._predict_probabilities(items, _build_text_columns(items, rationales))
        abstained = {
            index: rationale.status
            for column in rationales
            for index, rationale in enumerate(column)
            if rationale.status != Status.DONE
        }
        p_fake[list(abstained)] = np.nan
        return Scores(p_fake, abstained)


def _build_text_columns(
    items: Sequence[Item], rationales: list[list[Rationale]]
) -> list[list[str]]:
    return [
        [item.text for item in items],
        *([rationale.text for rationale in column] for column in rationales),
    ]
