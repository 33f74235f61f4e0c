"""A model that the kernel's engine cannot hold: lakeml worker --model example=model.py:Attention"""

import torch
from torch import nn


class Attention(nn.Module):
    """Maps four features to the scores of two classes. Its weights are random unless loaded."""

    def __init__(self) -> None:
        super().__init__()
        self.embed, self.norm = nn.Linear(1, 8), nn.LayerNorm(8)
        self.attend, self.out = nn.MultiheadAttention(8, 2, batch_first=True), nn.Linear(32, 2)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        steps = self.embed(rows[..., None])
        return self.out(self.norm(steps + self.attend(steps, steps, steps)[0]).flatten(1))
