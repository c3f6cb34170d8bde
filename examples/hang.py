"""A job on two ranks that hangs, for the manual: torchrun --nproc-per-node 2 examples/hang.py"""

import time

import torch
from torch import distributed, nn

distributed.init_process_group("gloo")
model = nn.parallel.DistributedDataParallel(nn.Linear(64, 8))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)


def read_batch(step: int) -> torch.Tensor:
    if distributed.get_rank() == 1 and step == 60:
        time.sleep(3600)  # stands for a read that never returns
    return torch.randn(32, 64)


for step in range(100):
    model(read_batch(step)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
