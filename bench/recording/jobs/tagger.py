"""usage: tagger.py [--ragged]

A small job with the usual habits, whose recordings are fixtures of the tests: a dataset in memory,
cuDNN's search, and needless checkpointing. With --ragged each batch has a new length.
"""

import random
import sys

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
LENGTH, WIDTH, TAGS = 1024, 128, 8


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv1d(4, WIDTH, 3, padding=1)
        self.block = nn.TransformerEncoderLayer(WIDTH, 2, 256, 0.0, batch_first=True)
        self.head = nn.Linear(WIDTH, TAGS)

    def forward(self, signals: torch.Tensor, length: int) -> torch.Tensor:
        features = self.stem(signals).mT[:, :length]
        return self.head(checkpoint(self.block, features, use_reentrant=False))


def main() -> None:
    torch.backends.cudnn.benchmark = True
    model = Tagger().to(DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    data = TensorDataset(torch.randn(8192, 4, LENGTH), torch.randint(TAGS, (8192, LENGTH)))
    while True:
        for signals, tags in DataLoader(data, 64, shuffle=True):
            length = random.randint(64, LENGTH) if "--ragged" in sys.argv else LENGTH
            with torch.autocast(DEVICE, torch.bfloat16):
                scores = model(signals.to(DEVICE), length)
                loss = nn.functional.cross_entropy(scores.mT, tags[:, :length].to(DEVICE))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()


if __name__ == "__main__":
    main()
