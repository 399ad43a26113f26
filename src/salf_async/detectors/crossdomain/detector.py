"""`crossdomain` (Silva et al. 2021): domain-specific and domain-invariant latent features."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, Self

import numpy as np
import orjson
import torch
from anyio import to_thread
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from salf_async.detectors.cloning import clone
from salf_async.detectors.crossdomain.multimodal import MultimodalVectorizer
from salf_async.errors import InputError, Status
from salf_async.hashing import compute_stable_hash
from salf_async.items import Item
from salf_async.neural import training
from salf_async.neural.encoder import Encoder
from salf_async.neural.training import Examples
from salf_async.protocols import Context, Floats, Scores
from salf_async.storage.atomic_files import write_json
from salf_async.text.domains import compute_domain_memberships

_SHAPE_FILE = "network.json"
_WEIGHTS_FILE = "network.safetensors"
_BATCH_SIZE = 2000
_MIN_ITEMS_FOR_HOLDOUT = 200

EncodedBatch = tuple[Sequence[Item], Floats]  # items, and their encoder vectors


class CrossDomainOptions(training.TrainingOptions):
    """The settings under `detectors.crossdomain`."""

    features: Literal["auto", "text", "cascade", "both"] = "auto"
    encoder: str | None = None  # a Hugging Face model, or "auto" for the language's default
    d: int = Field(512, ge=2, le=8192, multiple_of=2)
    lambda1: float = Field(1, ge=0)  # the weight of the reconstruction loss
    lambda2: float = Field(10, ge=0)  # the weight of the specific half's domain loss
    lambda3: float = Field(5, ge=0)  # the weight of the shared half's adversarial domain loss
    epochs: int = Field(300, ge=1, le=10_000)
    patience: int = Field(10, ge=1)


class SpecificSharedNetwork(training.Network):
    """An autoencoder and classifier over rows of shape (batch, input_size).

    The first half of its latent vector is trained to predict the domain, and the second half
    adversarially to be independent of it.
    """

    def __init__(self, input_size: int, domain_count: int, options: CrossDomainOptions) -> None:
        super().__init__()
        self.shape, self.options = {"inputs": input_size, "domains": domain_count}, options
        latent_size, half_size = options.d, options.d // 2
        self.encode = nn.Sequential(
            nn.Linear(input_size, half_size),
            nn.ReLU(),
            nn.Linear(half_size, latent_size),
            nn.ReLU(),
        )
        self.classify = nn.Linear(latent_size, 1)
        self.decode = nn.Sequential(
            nn.Linear(latent_size, half_size), nn.ReLU(), nn.Linear(half_size, input_size)
        )
        self.heads = nn.ModuleList(
            nn.Sequential(
                nn.Linear(half_size, 2 * domain_count),
                nn.Sigmoid(),
                nn.Linear(2 * domain_count, domain_count),
                nn.Sigmoid(),
            )
            for _ in ("specific", "shared")
        )

    def forward(self, rows: Tensor) -> Tensor:
        logits: Tensor = self.classify(self.encode(rows)).squeeze(1)
        return logits

    def compute_domain_losses(self, latent: Tensor, memberships: Tensor) -> list[Tensor]:
        """Return the domain prediction loss of the specific half, then of the shared half.

        Args:
            latent: The latent vectors, of shape (batch, d).
            memberships: The domain memberships, of shape (batch, domain_count).
        """
        halves = zip(self.heads, latent.chunk(2, dim=1), strict=True)
        return [mse_loss(head(half), memberships) for head, half in halves]

    def get_update_steps(self) -> list[tuple[Iterable[nn.Parameter], training.LossFunction]]:
        """Update the domain heads, then the other modules with those heads frozen."""
        main_modules = nn.ModuleList([self.encode, self.classify, self.decode])
        return [
            (self.heads.parameters(), self._compute_heads_loss),
            (main_modules.parameters(), self._compute_main_loss),
        ]

    def _compute_heads_loss(self, labels: Tensor, rows: Tensor, memberships: Tensor) -> Tensor:
        with torch.no_grad():
            latent = self.encode(rows)
        specific, shared = self.compute_domain_losses(latent, memberships)
        return specific + shared

    def _compute_main_loss(self, labels: Tensor, rows: Tensor, memberships: Tensor) -> Tensor:
        latent = self.encode(rows)
        specific, shared = self.compute_domain_losses(latent, memberships)
        return (
            training.binary_cross_entropy(self.classify(latent).squeeze(1), labels)
            + self.options.lambda1 * mse_loss(self.decode(latent), rows)
            + self.options.lambda2 * specific
            - self.options.lambda3 * shared
        )


@dataclass(frozen=True)
class _CrossDomainModel:
    vectorizer: MultimodalVectorizer
    network: SpecificSharedNetwork

    def score(self, scores: EncodedBatch) -> Floats:
        return training.predict_probabilities(
            self.network, Examples.from_arrays(self.vectorizer.transform(*scores))
        )

    def embed_batch(self, batch: EncodedBatch) -> Floats:
        rows = Examples.from_arrays(self.vectorizer.transform(*batch))
        return training.compute_outputs(self.network, self.network.encode, rows)


class CrossDomainDetector:
    """Classifies by text and cascade features. Without text, it abstains if there is no cascade."""

    Options = CrossDomainOptions
    threshold = 0.5

    def __init__(self, context: Context, options: CrossDomainOptions) -> None:
        self._context = context
        self._options = options
        self._model: _CrossDomainModel

    async def fit(self, train: Sequence[Item], valid: Sequence[Item]) -> Self:
        context, options = self._context, self._options
        use_text = options.features != "cascade"
        use_cascades = options.features != "text" and any(item.cascade for item in train)
        if options.features in ("cascade", "both") and not use_cascades:
            raise InputError(
                "No training item has a cascade. Use data with a `cascade` field, "
                "or pass --set detectors.crossdomain.features=text."
            )
        if not use_text:
            train, valid = (
                [item for item in split_items if item.cascade] for split_items in (train, valid)
            )
        encoder = None
        if use_text and options.encoder:
            name = None if options.encoder == "auto" else options.encoder
            encoder = await Encoder.select_for_texts([item.text for item in train], name)

        vectorizer, rows = await MultimodalVectorizer.fit(
            context, train, use_text=use_text, encoder=encoder, use_cascades=use_cascades
        )
        valid_rows = await to_thread.run_sync(
            vectorizer.transform, valid, await vectorizer.encode_texts(context, valid)
        )
        memberships = await to_thread.run_sync(
            partial(
                compute_domain_memberships,
                train,
                context.seed,
                use_words=use_text,
                use_users=use_cascades,
            )
        )
        labels, valid_labels = (
            np.array([item.label for item in split_items]) for split_items in (train, valid)
        )
        if not valid and len(train) >= _MIN_ITEMS_FOR_HOLDOUT:
            # Without a holdout set for early stopping, the network would overfit.
            is_held_out = np.array(
                [compute_stable_hash("stop", item.root_id) % 8 == 0 for item in train]
            )
            valid_rows, valid_labels = rows[is_held_out], labels[is_held_out]
            rows, memberships, labels = (
                rows[~is_held_out],
                memberships[~is_held_out],
                labels[~is_held_out],
            )
        network = await training.train_network(
            context,
            partial(SpecificSharedNetwork, rows.shape[1], memberships.shape[1], options),
            Examples.from_arrays(rows, memberships, labels=labels),
            Examples.from_arrays(valid_rows, labels=valid_labels),
            options,
        )
        return clone(self, _model=_CrossDomainModel(vectorizer, network))

    async def _encode_batches(self, items: Sequence[Item]) -> list[EncodedBatch]:
        encoded = await self._model.vectorizer.encode_texts(self._context, items)
        starts = range(0, len(items), _BATCH_SIZE)
        return [
            (items[start : start + _BATCH_SIZE], encoded[start : start + _BATCH_SIZE])
            for start in starts
        ]

    async def score(self, items: Sequence[Item]) -> Scores:
        batch_scores = self._context.batches(self._model.score, await self._encode_batches(items))
        p_fake = np.concatenate([np.empty(0), *[batch async for batch in batch_scores]])
        if self._model.vectorizer.text_vectorizer:
            return Scores(p_fake)
        abstained_indexes = [index for index, item in enumerate(items) if not item.cascade]
        p_fake[abstained_indexes] = np.nan
        return Scores(p_fake, dict.fromkeys(abstained_indexes, Status.NO_VERDICT))

    async def embed(self, items: Sequence[Item]) -> Floats:
        """Return the latent vectors (item_count, d): the specific half, then the shared half."""
        batch_vectors = self._context.batches(
            self._model.embed_batch, await self._encode_batches(items)
        )
        empty = np.empty((0, self._options.d), np.float32)
        return np.concatenate([empty, *[vectors async for vectors in batch_vectors]])

    def save(self, folder: Path) -> None:
        self._model.vectorizer.save(folder)
        write_json(folder / _SHAPE_FILE, self._model.network.shape)
        training.save_weights(self._model.network, folder / _WEIGHTS_FILE)

    def load(self, folder: Path) -> Self:
        shape = orjson.loads((folder / _SHAPE_FILE).read_bytes())
        network = SpecificSharedNetwork(shape["inputs"], shape["domains"], self._options)
        training.load_weights(network, folder / _WEIGHTS_FILE)
        return clone(self, _model=_CrossDomainModel(MultimodalVectorizer.load(folder), network))
