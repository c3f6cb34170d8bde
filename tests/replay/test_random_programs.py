"""Seeded programs of views, writes in place, kept results, changing scalars and branches."""

import random

import pytest
import torch
import torch.nn.functional as F
from comparing import DEVICE, replayed_share

STEPS = 40
REGISTERS = 6


class Machine:
    """Each instruction works on square matrices, and is given three of their numbers."""

    def __init__(self, side):
        self.side, self.step, self.kept = side, 0, []
        self.r = [torch.randn(side, side, device=DEVICE) for _ in range(REGISTERS)]
        self.data = torch.randn(STEPS * side + 3, side, device=DEVICE)
        self.weight = torch.randn(side, side, device=DEVICE, requires_grad=True)
        self.mean, self.variance = torch.rand(2, side, device=DEVICE)

    def add(self, a, b, c):
        self.r[a] = torch.tanh(self.r[b] + 0.5 * self.r[c])

    def multiply(self, a, b, c):
        self.r[a] = (self.r[b] @ self.r[c]).sin()

    def alias(self, a, b, c):
        self.r[a] = self.r[b].t() if c % 2 else self.r[b].detach()

    def write_in_place(self, a, b, c):
        self.r[a].mul_(0.5).add_(self.r[b].cos(), alpha=0.25)

    def write_a_column(self, a, b, c):
        self.r[a][:, b] = self.r[c].sum(0).tanh()

    def write_two_rows(self, a, b, c):
        self.r[a][b].fill_(0.5)
        self.r[a][c].neg_()

    def write_a_moving_row(self, a, b, c):
        self.r[a][self.step % self.side] = self.r[b][c].sin()

    def write_out(self, a, b, c):
        torch.mul(self.r[b].cos(), self.r[c].sin(), out=self.r[a])

    def write_lists(self, a, b, c):
        torch._foreach_mul_([self.r[a]], 0.75)
        self.r[b], self.r[c] = torch._foreach_sin([self.r[c], self.r[b]])

    def load_a_batch(self, a, b, c):
        self.r[a] = self.data[self.step * self.side + b % 3 :][: self.side] * 1

    def keep(self, a, b, c):
        self.kept.append(self.r[a] if b % 2 else self.r[a].mean(0))

    def keep_at_times(self, a, b, c):
        result = self.r[a].exp()
        if self.step % 11 == 10:
            self.kept.append(result)

    def scale_by_step(self, a, b, c):
        self.r[a] = self.r[b] * (1 / (1 + self.step // (1 + 4 * c)))

    def branch_on_step(self, a, b, c):
        self.r[a] = self.r[b].abs() if self.step % (2 + c % 2) else self.r[c].sigmoid()

    def branch_on_data(self, a, b, c):
        self.r[a] = self.r[b].neg() if self.r[c].sum().item() > 0 else self.r[b].cos()

    def select_by_data(self, a, b, c):
        self.kept.append(self.r[a][self.r[b] > 0].sum())

    def sort_and_gather(self, a, b, c):
        values, places = self.r[b].sort(dim=1, stable=True)
        self.r[a] = (values + self.r[c].gather(1, places)).sin()

    def join(self, a, b, c):
        self.r[a] = torch.cat([self.r[b][:2], self.r[c][:0], self.r[c][2:]])

    def drop_out(self, a, b, c):
        self.r[a] = F.dropout(self.r[b], 0.25).tanh() + torch.rand_like(self.r[c])

    def normalise(self, a, b, c):
        self.r[a] = F.batch_norm(self.r[b], self.mean, self.variance, training=True)
        self.mean = self.mean.clone()

    def learn(self, a, b, c):
        (self.r[a] @ self.weight + self.weight).tanh().square().mean().backward()
        with torch.no_grad():
            self.weight -= 0.1 * self.weight.grad
        self.weight.grad = None


INSTRUCTIONS = [method for name, method in vars(Machine).items() if not name.startswith("_")]


def job_of(seed):
    choices = random.Random(seed)
    # The large ones are past the sizes at which the engine places a tensor differently.
    side = choices.choice([7, 8, 12]) if seed % 20 else 520
    program = [
        (choices.choice(INSTRUCTIONS), choices.choices(range(REGISTERS), k=3))
        for _ in range(choices.randint(5, 60 if side < 100 else 12))
    ]

    def job():
        machine = Machine(side)
        for step in range(STEPS):
            machine.step = step
            for instruction, registers in program:
                instruction(machine, *registers)
        return vars(machine)

    return job


@pytest.mark.parametrize("first_seed", range(0, 100, 20))
def test_random_programs_end_bit_for_bit(engine, first_seed):
    shares = [replayed_share(engine, job_of(first_seed + seed)) for seed in range(20)]
    assert max(shares) > 0.5
