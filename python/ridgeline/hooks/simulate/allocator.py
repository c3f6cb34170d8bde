"""PyTorch's caching allocator, with addresses and no memory behind them."""

from __future__ import annotations

import bisect
import os
import re
from collections import defaultdict
from collections.abc import Callable

MIB = 1 << 20
_GRAIN_BYTES = 512
_MAX_SMALL_BYTES = MIB
_FIRST_ADDRESS = 20 << 40
_EXPANDABLE_BYTES = 20 << 40  # of addresses, and a whole number of pages

Pool = tuple[int, bool]  # a stream, and whether its blocks are small


def _expands_segments() -> bool:
    names = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
    settings = next(filter(None, map(os.environ.get, names)), "")
    return re.search(r"expandable_segments\s*:\s*True", settings) is not None


def _rounded_up(size: int, step: int) -> int:
    return -(-size // step) * step


def _segment_bytes(size: int) -> int:
    if size <= _MAX_SMALL_BYTES:
        return 2 * MIB
    return 20 * MIB if size < 10 * MIB else _rounded_up(size, 2 * MIB)


class Block:
    __slots__ = ("address", "after", "before", "is_free", "line", "pool", "size", "wanted")

    def __init__(self, address: int, size: int, pool: Pool) -> None:
        self.address, self.size, self.pool = address, size, pool
        self.is_free = False
        self.line = ""  # that asked for it
        self.wanted = 0  # less than its size, if the rest was too small to split off
        self.before: Block | None = None  # its neighbours in the segment
        self.after: Block | None = None


def _page_bytes(pool: Pool) -> int:
    return 2 * MIB if pool[1] else 20 * MIB


class Allocator:
    def __init__(
        self, capacity_bytes: int, on_change: Callable[[int, int], None], stream: Callable[[], int]
    ) -> None:
        """`on_change` is given an address, and the bytes that were taken or, if negative, freed."""
        self._capacity_bytes, self._on_change = capacity_bytes, on_change
        self._stream = stream
        self._pools: dict[Pool, list[tuple[int, int, Block]]] = defaultdict(list)
        self._expands: bool | None = None  # a script may ask for it until its first tensor
        self._pages: dict[Pool, set[int]] = defaultdict(set)  # in use, of an expandable segment
        self._next_address = _FIRST_ADDRESS
        self._freed: list[Block] = []
        self._recent_peak = (0, "")
        self.allocated_bytes = self.reserved_bytes = self.peak_bytes = 0
        self.stranded_bytes = 0  # in blocks that it could not give back when the GPU was full
        self.by_line: dict[str, tuple[int, int]] = {}  # the bytes asked for, and the blocks

    def take_peak(self) -> tuple[int, str]:
        """Since the last call, with the line that reached it."""
        self.settle()
        peak, self._recent_peak = self._recent_peak, (self.allocated_bytes, "")
        return peak

    def allocate(self, wanted_bytes: int, line: str) -> Block:
        """It never fails: a job that would not fit runs on, to show how much it needs."""
        self.settle()
        size = _rounded_up(wanted_bytes, _GRAIN_BYTES)
        if self._expands is None:
            self._expands = _expands_segments()
        is_small = size <= _MAX_SMALL_BYTES
        pool = self._stream(), is_small
        free = self._pools[pool]
        place = bisect.bisect_left(free, (size,))
        block = free.pop(place)[2] if place < len(free) else self._new_segment(size, pool)
        block.is_free = False
        min_rest = _GRAIN_BYTES if is_small or self._expands else _MAX_SMALL_BYTES + 1
        if block.size - size >= min_rest:
            rest = Block(block.address + size, block.size - size, pool)
            rest.before, rest.after = block, block.after
            if block.after is not None:
                block.after.before = rest
            block.size, block.after = size, rest
            self._keep(rest)
        if self._expands:
            self._map(block)
        block.line, block.wanted = line, size
        self._count(block, 1)
        self.peak_bytes = max(self.peak_bytes, self.allocated_bytes)
        if self.allocated_bytes > self._recent_peak[0]:
            self._recent_peak = self.allocated_bytes, line
        return block

    def free(self, block: Block) -> None:
        """A finaliser may call this in the middle of anything, so the work is left to `settle`."""
        self._freed.append(block)

    def settle(self) -> None:
        while self._freed:
            block = self._freed.pop(0)
            self._count(block, -1)
            if block.before is not None and block.before.is_free:
                block = self._merge(self._take(block.before), block)
            if block.after is not None and block.after.is_free:
                block = self._merge(block, self._take(block.after))
            self._keep(block)

    def empty_cache(self) -> None:
        self.settle()
        for free in self._pools.values():
            for _, _, block in list(free):
                if self._expands:
                    self._unmap(block)
                elif block.before is None and block.after is None:
                    self.reserved_bytes -= self._take(block).size

    def _count(self, block: Block, sign: int) -> None:
        size, blocks = self.by_line.get(block.line, (0, 0))
        self.by_line[block.line] = size + sign * block.wanted, blocks + sign
        self.allocated_bytes += sign * block.size
        self._on_change(block.address, sign * block.size)

    def _new_segment(self, size: int, pool: Pool) -> Block:
        segment_bytes = _EXPANDABLE_BYTES if self._expands else _segment_bytes(size)
        block = Block(self._next_address, segment_bytes, pool)
        self._next_address += block.size
        if not self._expands:
            self._reserve(block.size)
        return block

    def _reserve(self, size: int) -> None:
        if size and self.reserved_bytes + size > self._capacity_bytes:
            self.empty_cache()
            if self.reserved_bytes + size > self._capacity_bytes and not self.stranded_bytes:
                self.stranded_bytes = self.reserved_bytes - self.allocated_bytes
        self.reserved_bytes += size

    def _map(self, block: Block) -> None:
        page, mapped = _page_bytes(block.pool), self._pages[block.pool]
        last = (block.address + block.size - 1) // page
        missing = set(range(block.address // page, last + 1)) - mapped
        self._reserve(len(missing) * page)
        mapped |= missing

    def _unmap(self, block: Block) -> None:
        """Gives back the pages that lie wholly in a free block."""
        page, mapped = _page_bytes(block.pool), self._pages[block.pool]
        inside = range(-(-block.address // page), (block.address + block.size) // page)
        spare = (
            mapped.intersection(inside) if block.after else {at for at in mapped if at in inside}
        )
        self.reserved_bytes -= len(spare) * page
        mapped -= spare

    def _keep(self, block: Block) -> None:
        block.is_free = True
        bisect.insort(self._pools[block.pool], (block.size, block.address, block))

    def _take(self, block: Block) -> Block:
        pool = self._pools[block.pool]
        return pool.pop(bisect.bisect_left(pool, (block.size, block.address)))[2]

    @staticmethod
    def _merge(first: Block, second: Block) -> Block:
        first.size += second.size
        first.after = second.after
        if second.after is not None:
            second.after.before = first
        return first
