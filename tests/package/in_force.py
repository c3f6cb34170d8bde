"""Fixes in the test's own process."""

import contextlib

import torch
from hooks import auto
from hooks.appliers import Fixes
from hooks.appliers import _ledger as ledger
from hooks.core import state
from hooks.core.models import ModelCalls


class InForce:
    def __init__(self, capsys):
        self._capsys, self._said = capsys, ""
        self._stack = contextlib.ExitStack()
        self.undo()

    def __call__(self, choices):
        optional = [entry.kind for entry in auto.CANDIDATES if auto.is_among(choices)]
        fixes = Fixes(auto.named_beside(choices), optional)
        self._stack.callback(fixes.undo)
        self.chooser = auto.Chooser(fixes) if optional else None
        if self.chooser:
            self._stack.callback(self.chooser.undo)
        self._stack.callback(ModelCalls((self.chooser or fixes).wraps).remove)

    def undo(self):
        """What follows is a new job."""
        self._stack.close()
        ledger.clear()
        state.trains, state.audit_s = False, 0.0
        torch.manual_seed(0)

    @property
    def said(self):
        self._said += self._capsys.readouterr().err
        return self._said

    def holds(self, *fixes):
        """Whether they are in force, and have been so throughout."""
        return all(map(ledger.is_applied, fixes)) and "without" not in self.said

    def has(self, fix):
        return ledger.is_applied(fix)

    def compare(self, choices, job, **tolerances):
        """Runs `job` untouched and then under the fixes, and requires the same results."""
        expected = job()
        self.undo()
        self(choices)
        torch.testing.assert_close(found := job(), expected, **tolerances)
        return found


def plain_call(model, *args, **kwargs):
    with state.dry_run():
        return model(*args, **kwargs)
