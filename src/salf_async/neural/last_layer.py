"""A copy of a transformer encoder's last layer, which runs separately from the model."""

import copy
from typing import Any

import torch
from torch import Tensor, nn


class LastLayer(nn.Module):
    """The last layer of `stack`, the `encoder` attribute of a BERT-like or DeBERTa model."""

    def __init__(self, stack: Any) -> None:
        super().__init__()
        self.layer = copy.deepcopy(stack.layer[-1])
        self._is_deberta = hasattr(stack, "get_rel_embedding")
        if self._is_deberta:  # its stack gives each layer the mask and the relative positions
            self._expand_mask, self._get_positions = stack.get_attention_mask, stack.get_rel_pos
            self.register_buffer("position_table", stack.get_rel_embedding(), persistent=False)

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        """Transform `states` (text, token, width). `mask` (text, token) is false at padding."""
        if self._is_deberta:
            output = self.layer(
                states,
                self._expand_mask(mask.long()),
                relative_pos=self._get_positions(states),
                rel_embeddings=self.position_table,
            )
        else:  # other attention modules take a mask that is added to their scores
            output = self.layer(states, torch.where(mask, 0.0, -1e4)[:, None, None, :])
        return torch.as_tensor(output[0] if isinstance(output, tuple) else output)
