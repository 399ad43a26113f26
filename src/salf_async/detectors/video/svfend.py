"""SVFEND's network (Qi et al., 2023): co-attention of text with audio and with frames."""

import torch
from torch import Tensor, nn

from salf_async.neural.training import Network, binary_cross_entropy
from salf_async.video.shots import AUDIO_FEATURE_COUNT, MOTION_FEATURE_COUNT
from salf_async.video.text_video_alignment import ALIGNMENT_FEATURE_COUNT

_WIDTH = 128
_HEAD_COUNT = 4
_DROPOUT = 0.1


class _CrossAttention(nn.Module):
    """Cross-attention with a residual connection and layer normalisation."""

    def __init__(self) -> None:
        super().__init__()
        self.attention = nn.MultiheadAttention(_WIDTH, _HEAD_COUNT, _DROPOUT, batch_first=True)
        self.norm = nn.LayerNorm(_WIDTH)

    def forward(self, queries: Tensor, keys: Tensor, mask: Tensor) -> Tensor:
        attended = self.attention(queries, keys, keys, key_padding_mask=~mask, need_weights=False)[
            0
        ]
        states: Tensor = self.norm(queries + attended)
        return states


class Svfend(Network):
    """The fusion network. Its logit is added to that of `prior`, on the alignment features.

    The names of its submodules are keys of saved weights.

    Attributes:
        width: The width of the output of `compute_features`.
        class_weights: The loss weights of a real and of a fake item.
    """

    width = _WIDTH + ALIGNMENT_FEATURE_COUNT
    class_weights: Tensor

    def __init__(self, text_width: int, frame_width: int) -> None:
        super().__init__()
        self.text, self.look, self.sound, self.motion = (
            nn.Sequential(nn.Linear(width, _WIDTH), nn.ReLU(), nn.Dropout(_DROPOUT))
            for width in (text_width, frame_width, AUDIO_FEATURE_COUNT, MOTION_FEATURE_COUNT)
        )
        self.text_on_sound, self.sound_on_text = _CrossAttention(), _CrossAttention()
        self.text_on_look, self.look_on_text = _CrossAttention(), _CrossAttention()
        self.fuse = nn.TransformerEncoderLayer(_WIDTH, 2, 4 * _WIDTH, _DROPOUT, batch_first=True)
        self.head = nn.Linear(_WIDTH, 1, bias=False)
        nn.init.zeros_(self.head.weight)  # training starts from the prior
        self.prior = nn.Linear(ALIGNMENT_FEATURE_COUNT, 1).requires_grad_(False)
        self.register_buffer("class_weights", torch.ones(2), persistent=False)

    def compute_features(
        self,
        text: Tensor,
        token_mask: Tensor,
        frames: Tensor,
        audio: Tensor,
        motion: Tensor,
        segment_mask: Tensor,
        alignment: Tensor,
    ) -> Tensor:
        """Return the fused vector followed by `alignment`, with shape (batch, `width`).

        Args:
            text: Shape (batch, tokens, text width).
            token_mask: Shape (batch, tokens); false at padding.
            frames: Shape (batch, segments, frame width).
            audio: Shape (batch, segments, `AUDIO_FEATURE_COUNT`).
            motion: Shape (batch, segments, `MOTION_FEATURE_COUNT`).
            segment_mask: Shape (batch, segments); false at padding.
            alignment: Shape (batch, `ALIGNMENT_FEATURE_COUNT`).
        """
        text, frames, audio = self.text(text), self.look(frames), self.sound(audio)
        text, audio = (
            self.text_on_sound(text, audio, segment_mask),
            self.sound_on_text(audio, text, token_mask),
        )
        text, frames = (
            self.text_on_look(text, frames, segment_mask),
            self.look_on_text(frames, text, token_mask),
        )
        pooled = [
            _compute_masked_mean(states, segment_mask)
            for states in (audio, frames, self.motion(motion))
        ]
        fused = self.fuse(torch.stack([_compute_masked_mean(text, token_mask), *pooled], 1)).mean(1)
        return torch.cat([fused, alignment], 1)

    def forward(self, *inputs: Tensor) -> Tensor:
        """Return the logits of fake, with shape (batch,), for the inputs of `compute_features`."""
        fused, alignment = torch.split(
            self.compute_features(*inputs), [_WIDTH, ALIGNMENT_FEATURE_COUNT], 1
        )
        logits: Tensor = self.head(fused) + self.prior(alignment)
        return logits[:, 0]

    def compute_loss(self, labels: Tensor, *inputs: Tensor) -> Tensor:
        """Return the class-weighted binary cross-entropy for `labels`, where 1 is fake."""
        return binary_cross_entropy(self(*inputs), labels, self.class_weights[labels.long()])


def _compute_masked_mean(states: Tensor, mask: Tensor) -> Tensor:
    return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
