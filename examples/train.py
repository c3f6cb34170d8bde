"""An ordinary training script, for the manual's example of `run --simulate`."""

import torch
from torch import nn

WIDTH, BATCH, LENGTH, VOCABULARY = 1024, 16, 512, 32000

block = nn.TransformerEncoderLayer(WIDTH, 16, 4 * WIDTH, batch_first=True)
model = nn.Sequential(
    nn.Embedding(VOCABULARY, WIDTH), nn.TransformerEncoder(block, 6), nn.Linear(WIDTH, VOCABULARY)
).cuda()
optimizer = torch.optim.AdamW(model.parameters())

for _ in range(10_000):
    tokens = torch.randint(VOCABULARY, (BATCH, LENGTH), device="cuda")
    loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
