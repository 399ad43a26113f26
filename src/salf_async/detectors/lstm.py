"""`lstm`: the small recurrent classifier that gradient and generic probes were published on."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np
import orjson
import torch
from anyio import to_thread
from pydantic import Field
from torch import Tensor, nn

from salf_async.detectors.batch_scoring import score_texts
from salf_async.detectors.cloning import clone
from salf_async.errors import InputError
from salf_async.items import Item
from salf_async.neural import training
from salf_async.protocols import Context, Floats, InputGradient, Scores, Vocabulary
from salf_async.text import tokens

_UNKNOWN_ID = 0  # also the padding id, and the input for an empty text
_EMBEDDING_SIZE, _HIDDEN_SIZE = 32, 100
_WINDOW_SIZE = 10  # with mean pooling, the state is reset after this many words
_ADVERSARIAL_PHRASE_LENGTH = 10  # in words; the loss simulates such a phrase
_PRIOR_SCALE = 100  # lets the prior reach several word scores at the shared learning rate
_BATCH_SIZE = 256
_VOCABULARY_FILE, _WEIGHTS_FILE = "words.json", "weights.safetensors"


class LstmOptions(training.TrainingOptions):
    """The settings under `detectors.lstm`."""

    vocabulary: int = Field(5000, ge=1, le=200_000)
    length: int = Field(500, ge=1, le=20_000)  # the number of words read, counted from the end
    pooling: Literal["last", "mean"] = "last"
    epochs: int = Field(15, ge=1, le=10_000)
    patience: int = Field(3, ge=1)
    batch_size: int = Field(32, ge=1)
    learning_rate: float = Field(5e-3, gt=0, le=1)


class _LastStateNetwork(training.Network):
    """The published model, which classifies the hidden state after the last word.

    Its inputs are word ids (batch, length) and the unpadded lengths (batch,).
    """

    min_steps = 100

    def __init__(self, vocabulary_size: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary_size + 1, _EMBEDDING_SIZE)
        self.dropout = nn.Dropout(0.2)
        self.lstm = nn.LSTM(_EMBEDDING_SIZE, _HIDDEN_SIZE, batch_first=True)
        self.head = nn.Linear(_HIDDEN_SIZE, 1)
        nn.init.normal_(self.embedding.weight, std=0.1)
        # The usual initialisation: without a positive forget bias, it learns little from long
        # texts.
        nn.init.ones_(self.lstm.get_parameter("bias_ih_l0")[_HIDDEN_SIZE : 2 * _HIDDEN_SIZE])

    def forward(self, ids: Tensor, lengths: Tensor) -> Tensor:
        return self.compute_logits(self.dropout(self.embedding(ids)), lengths)

    def compute_logits(self, embedded: Tensor, lengths: Tensor) -> Tensor:
        """Return the logits (batch,) of `embedded` (batch, length, embedding_size)."""
        states = self.lstm(embedded)[0]
        logits: Tensor = self.head(states[torch.arange(len(states)), lengths - 1])
        return logits[:, 0]

    def compute_appended_logits(self, ids: Tensor) -> Tensor:
        """Return the logits (vocabulary_size,) of the text `ids` with each word appended."""
        logits: Tensor = self.head(self.compute_next_states(ids))
        return logits[:, 0]

    def compute_next_states(self, ids: Tensor) -> Tensor:
        """Return the state after `ids` and each word, running the shared prefix once."""
        word_embeddings = self.embedding.weight[1:, None]
        state = None
        if len(ids):
            prefix_state = self.lstm(self.embedding(ids)[None])[1]
            state = tuple(
                tensor.expand(1, len(word_embeddings), -1).contiguous() for tensor in prefix_state
            )
        states: Tensor = self.lstm(word_embeddings, state)[0]
        return states[:, 0]


class _MeanPoolingNetwork(_LastStateNetwork):
    """Averages bounded per-word scores, and resets the state every `_WINDOW_SIZE` words.

    A phrase therefore affects only nearby words. A plain mean of states would not ensure this: one
    early word can saturate the state for the whole text.
    """

    def __init__(self, vocabulary_size: int) -> None:
        super().__init__(vocabulary_size)
        self.scale = nn.Linear(1, 1)
        nn.init.constant_(self.scale.weight, 8)
        nn.init.zeros_(self.scale.bias)
        self.prior = nn.Parameter(torch.zeros(1))  # a pseudo-count that matters most in short texts

    def compute_word_scores(self, embedded: Tensor) -> Tensor:
        batch_size, length, _ = embedded.shape
        padded = nn.functional.pad(embedded, (0, 0, 0, -length % _WINDOW_SIZE))
        states = self.lstm(padded.reshape(-1, _WINDOW_SIZE, _EMBEDDING_SIZE))[0]
        return torch.tanh(self.head(states)).reshape(batch_size, -1)[:, :length]

    def sum_word_scores(self, embedded: Tensor, lengths: Tensor) -> Tensor:
        mask = torch.arange(embedded.shape[1], device=lengths.device) < lengths[:, None]
        return (self.compute_word_scores(embedded) * mask).sum(1)

    def convert_to_logits(self, score_sums: Tensor, lengths: Tensor | int) -> Tensor:
        logits: Tensor = self.scale(((score_sums + _PRIOR_SCALE * self.prior) / lengths)[:, None])
        return logits[:, 0]

    def compute_logits(self, embedded: Tensor, lengths: Tensor) -> Tensor:
        return self.convert_to_logits(self.sum_word_scores(embedded, lengths), lengths)

    def compute_loss(self, labels: Tensor, *inputs: Tensor) -> Tensor:
        """Add the loss of each text with an appended phrase whose words all score the wrong way."""
        ids, lengths = inputs
        score_sums = self.sum_word_scores(self.dropout(self.embedding(ids)), lengths)
        attacked_logits = self.convert_to_logits(
            score_sums - _ADVERSARIAL_PHRASE_LENGTH * (2 * labels - 1),
            lengths + _ADVERSARIAL_PHRASE_LENGTH,
        )
        return training.binary_cross_entropy(
            self.convert_to_logits(score_sums, lengths), labels
        ) + training.binary_cross_entropy(attacked_logits, labels)

    def compute_appended_logits(self, ids: Tensor) -> Tensor:
        prefix_sum = self.compute_word_scores(self.embedding(ids)[None]).sum() if len(ids) else 0
        last_word_scores = torch.tanh(
            self.head(self.compute_next_states(ids[len(ids) - len(ids) % _WINDOW_SIZE :]))
        )
        return self.convert_to_logits(prefix_sum + last_word_scores[:, 0], len(ids) + 1)


@dataclass(frozen=True)
class _WordEncoder:
    words: Sequence[str]
    max_length: int

    @cached_property
    def _id_by_word(self) -> dict[str, int]:
        return {word: row for row, word in enumerate(self.words, 1)}

    def encode_text(self, text: str) -> Tensor:
        id_by_word, words = self._id_by_word, tokens.split_words(text)[-self.max_length :]
        return torch.from_numpy(
            np.array([id_by_word.get(word, _UNKNOWN_ID) for word in words], np.int64)
        )

    def build_examples(self, texts: Sequence[str], labels: Sequence[int] = ()) -> training.Examples:
        sequences = [self.encode_text(text) for text in texts]
        lengths = np.array([len(ids) for ids in sequences], np.int64)
        return training.Examples(
            len(sequences),
            lambda rows: _pad_sequences([sequences[row] for row in rows]),
            labels,
            lengths,
        )


def _pad_sequences(sequences: list[Tensor]) -> tuple[Tensor, Tensor]:
    sequences = [ids if len(ids) else torch.tensor([_UNKNOWN_ID]) for ids in sequences]
    lengths = torch.tensor([len(ids) for ids in sequences])
    return nn.utils.rnn.pad_sequence(
        sequences, batch_first=True, padding_value=_UNKNOWN_ID
    ), lengths


@dataclass(frozen=True)
class _LstmModel:
    word_encoder: _WordEncoder
    network: _LastStateNetwork

    def score(self, texts: Sequence[str]) -> Floats:
        return training.predict_probabilities(
            self.network, self.word_encoder.build_examples(texts), 32
        )

    def compute_gradients(self, texts: Sequence[str]) -> list[InputGradient]:
        sequences = [self.word_encoder.encode_text(text) for text in texts]
        gradient_by_row: dict[int, InputGradient] = {}
        for batch_rows in np.array_split(
            np.argsort([len(ids) for ids in sequences]), len(sequences) // 32 + 1
        ):
            ids, lengths = _pad_sequences([sequences[row] for row in batch_rows])
            embedded = self.network.embedding(ids).detach().requires_grad_()
            logits = self.network.compute_logits(embedded, lengths)
            jacobians = torch.autograd.grad(logits.sum(), embedded)[0].numpy()
            p_fake = logits.detach().double().sigmoid().tolist()
            for row, embeddings, jacobian, score in zip(
                batch_rows, embedded.detach(), jacobians, p_fake, strict=True
            ):
                gradient_by_row[row] = InputGradient(
                    embeddings[: len(sequences[row])].numpy(),
                    jacobian[: len(sequences[row])],
                    score,
                )
        return [gradient_by_row[row] for row in range(len(sequences))]

    @torch.no_grad()
    def compute_appended_logits(self, texts: Sequence[str]) -> Floats:
        # In a text of maximum length, the appended word displaces the first.
        sequences = (self.word_encoder.encode_text(text) for text in texts)
        prefixes = (
            ids[1:] if len(ids) == self.word_encoder.max_length else ids for ids in sequences
        )
        return torch.stack([self.network.compute_appended_logits(ids) for ids in prefixes]).numpy()


class LstmDetector:
    """An LSTM over learned word embeddings, which exposes its gradients."""

    Options = LstmOptions
    threshold = 0.5

    def __init__(self, context: Context, options: LstmOptions) -> None:
        self.options = options
        self._context = context
        self._network_class = (
            _LastStateNetwork if options.pooling == "last" else _MeanPoolingNetwork
        )
        self._model: _LstmModel

    def hardened(self) -> Self:
        return type(self)(self._context, self.options.model_copy(update={"pooling": "mean"}))

    async def fit(self, train: Sequence[Item], valid: Sequence[Item]) -> Self:
        word_encoder, train_examples, valid_examples = await to_thread.run_sync(
            self._prepare_examples, train, valid
        )
        network = await training.train_network(
            self._context,
            lambda: self._network_class(len(word_encoder.words)),
            train_examples,
            valid_examples,
            self.options,
        )
        return clone(self, _model=_LstmModel(word_encoder, network))

    def _prepare_examples(
        self, train: Sequence[Item], valid: Sequence[Item]
    ) -> tuple[_WordEncoder, training.Examples, training.Examples]:
        counts = Counter(word for item in train for word in tokens.split_words(item.text))
        if not counts:
            raise InputError("The training texts contain no words. Check --text-column.")
        words = [word for word, _ in counts.most_common(self.options.vocabulary)]
        word_encoder = _WordEncoder(words, self.options.length)
        train_examples, valid_examples = (
            word_encoder.build_examples(
                [item.text for item in split_items], [bool(item.label) for item in split_items]
            )
            for split_items in (train, valid)
        )
        return word_encoder, train_examples, valid_examples

    async def score(self, items: Sequence[Item]) -> Scores:
        return Scores(await score_texts(self._context, self._model.score, items, _BATCH_SIZE))

    @property
    def vocabulary(self) -> Vocabulary:
        # Python 3.11 evaluates this property in `isinstance`, which may precede training.
        if not hasattr(self, "_model"):
            return Vocabulary((), np.empty((0, 0)))
        embeddings = self._model.network.embedding.weight[1:].detach().numpy()
        return Vocabulary(self._model.word_encoder.words, embeddings)

    async def compute_gradients(self, items: Sequence[Item]) -> list[InputGradient]:
        return await to_thread.run_sync(
            self._model.compute_gradients, [item.text for item in items]
        )

    async def score_appended_words(self, items: Sequence[Item]) -> Floats:
        return await to_thread.run_sync(
            self._model.compute_appended_logits, [item.text for item in items]
        )

    def save(self, folder: Path) -> None:
        (folder / _VOCABULARY_FILE).write_bytes(orjson.dumps(self._model.word_encoder.words))
        training.save_weights(self._model.network, folder / _WEIGHTS_FILE)

    def load(self, folder: Path) -> Self:
        words = orjson.loads((folder / _VOCABULARY_FILE).read_bytes())
        network = training.load_weights(self._network_class(len(words)), folder / _WEIGHTS_FILE)
        return clone(self, _model=_LstmModel(_WordEncoder(words, self.options.length), network))
