"""A Lightning script. Prints its step, timed plainly over its last third."""

from __future__ import annotations

import sys
from typing import Any

import lightning
import torch
from timing import LastThird
from torch import nn

STEPS = int(sys.argv[1])
WIDTH = 4096 if torch.cuda.is_available() else 16
timer = LastThird(STEPS)


class Regressor(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *[m for _ in range(4) for m in (nn.Linear(WIDTH, WIDTH), nn.GELU())]
        )

    def training_step(self, _batch: Any) -> Any:
        return self.layers(torch.randn(WIDTH // 2, WIDTH, device=self.device)).square().mean()

    def on_train_batch_end(self, *_: Any) -> None:
        timer.step()

    def configure_optimizers(self) -> Any:
        return torch.optim.AdamW(self.parameters())


trainer = lightning.Trainer(
    max_steps=STEPS, logger=False, enable_checkpointing=False, enable_progress_bar=False
)
trainer.fit(Regressor(), torch.utils.data.DataLoader(range(STEPS)))
