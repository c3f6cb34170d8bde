"""PyTorch's caching allocator, with addresses and no memory behind them."""

from __future__ import annotations

import bisect
from collections.abc import Callable

MIB = 1 << 20
_GRAIN_BYTES = 512
_MOST_SMALL_BYTES = MIB
_FIRST_ADDRESS = 1 << 40


def _rounded_up(size: int, step: int) -> int:
    return -(-size // step) * step


def _segment_bytes(size: int) -> int:
    if size <= _MOST_SMALL_BYTES:
        return 2 * MIB
    return 20 * MIB if size < 10 * MIB else _rounded_up(size, 2 * MIB)


class Block:
    __slots__ = ("address", "after", "before", "is_free", "is_small", "size")

    def __init__(self, address: int, size: int, is_small: bool) -> None:
        self.address, self.size, self.is_small = address, size, is_small
        self.is_free = False
        self.before: Block | None = None  # its neighbours in the segment
        self.after: Block | None = None


class Allocator:
    def __init__(self, capacity_bytes: int, on_change: Callable[[int, int], None]) -> None:
        """`on_change` is given an address, and the bytes that were taken or, if negative, freed."""
        self._capacity_bytes, self._on_change = capacity_bytes, on_change
        self._pools: tuple[list[tuple[int, int, Block]], ...] = ([], [])  # large, small
        self._next_address = _FIRST_ADDRESS
        self._freed: list[Block] = []
        self.allocated_bytes = self.reserved_bytes = self.peak_bytes = 0

    def allocate(self, wanted_bytes: int) -> Block:
        """It never fails: a job that would not fit runs on, to show how much it needs."""
        self.settle()
        size = _rounded_up(wanted_bytes, _GRAIN_BYTES)
        is_small = size <= _MOST_SMALL_BYTES
        pool = self._pools[is_small]
        place = bisect.bisect_left(pool, (size,))
        block = pool.pop(place)[2] if place < len(pool) else self._new_segment(size, is_small)
        block.is_free = False
        if block.size - size >= (_GRAIN_BYTES if is_small else _MOST_SMALL_BYTES + 1):
            rest = Block(block.address + size, block.size - size, is_small)
            rest.before, rest.after = block, block.after
            if block.after is not None:
                block.after.before = rest
            block.size, block.after = size, rest
            self._keep(rest)
        self.allocated_bytes += block.size
        self.peak_bytes = max(self.peak_bytes, self.allocated_bytes)
        self._on_change(block.address, block.size)
        return block

    def free(self, block: Block) -> None:
        """A finaliser may call this in the middle of anything, so the work is left to `settle`."""
        self._freed.append(block)

    def settle(self) -> None:
        while self._freed:
            block = self._freed.pop(0)
            self.allocated_bytes -= block.size
            self._on_change(block.address, -block.size)
            if block.before is not None and block.before.is_free:
                block = self._merge(self._take(block.before), block)
            if block.after is not None and block.after.is_free:
                block = self._merge(block, self._take(block.after))
            self._keep(block)

    def empty_cache(self) -> None:
        self.settle()
        for pool in self._pools:
            for _, _, block in list(pool):
                if block.before is None and block.after is None:
                    self.reserved_bytes -= self._take(block).size

    def _new_segment(self, size: int, is_small: bool) -> Block:
        block = Block(self._next_address, _segment_bytes(size), is_small)
        if self.reserved_bytes + block.size > self._capacity_bytes:
            self.empty_cache()
        self._next_address += block.size
        self.reserved_bytes += block.size
        return block

    def _keep(self, block: Block) -> None:
        block.is_free = True
        bisect.insort(self._pools[block.is_small], (block.size, block.address, block))

    def _take(self, block: Block) -> Block:
        pool = self._pools[block.is_small]
        return pool.pop(bisect.bisect_left(pool, (block.size, block.address)))[2]

    @staticmethod
    def _merge(first: Block, second: Block) -> Block:
        first.size += second.size
        first.after = second.after
        if second.after is not None:
            second.after.before = first
        return first
