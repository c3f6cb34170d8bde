"""CUDA graphs as the CPU can have them: the same ops again, on the same memory, with no Python."""

import contextlib

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode
from torch.utils._pytree import tree_leaves, tree_map

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SYNCS = ("_local_scalar_dense", "nonzero", "masked_select", "is_nonzero", "equal", "item")


def alias(value):
    """Of the same memory, but unknown to autograd."""
    return value.data if isinstance(value, torch.Tensor) else value


def shares_memory(one, other):
    return one.untyped_storage().data_ptr() == other.untyped_storage().data_ptr()


class Graph(TorchDispatchMode):
    replays = 0

    def __init__(self):
        super().__init__()
        self.ops, self.overwritten = [], []

    def __torch_dispatch__(self, op, _types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, op._schema.name.partition("::")[2]
        masks = name.startswith("index") and any(
            getattr(x, "dtype", None) == torch.bool for x in tree_leaves(args[1:])
        )
        if masks or (name in SYNCS and not (name == "equal" and args[0].dtype == torch.uint8)):
            raise RuntimeError("called a synchronizing CUDA operation")
        for tensor in tree_leaves((args, kwargs)):
            if isinstance(tensor, torch.Tensor) and 0 not in tensor.stride():
                self.overwritten.append((tensor.data, tensor.data.clone()))
        result = op(*args, **kwargs)
        # In inference mode `reshape` and `to` come whole, and count as views even if they copy.
        is_view = op.is_view and all(shares_memory(x, args[0]) for x in tree_leaves(result))
        if not is_view and not name.startswith("empty"):
            self.ops.append((op, *tree_map(alias, (args, kwargs, result))))
        return result

    def replay(self):
        Graph.replays += 1
        with torch.no_grad():
            for op, args, kwargs, result in self.ops:
                for old, new in zip(
                    tree_leaves(result), tree_leaves(op(*args, **kwargs)), strict=False
                ):
                    if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                        old.copy_(new)


def is_capturing():
    return isinstance(_get_current_dispatch_mode(), Graph)


@contextlib.contextmanager
def capturing(graph, _beside):
    """A capture computes nothing, so all that this one did is undone."""
    state = torch.get_rng_state()
    try:
        with graph:
            yield
    finally:
        torch.set_rng_state(state)
        for tensor, before in reversed(graph.overwritten):
            tensor.copy_(before)
