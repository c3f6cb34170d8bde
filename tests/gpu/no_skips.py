"""A plugin for pytest, under which a test that is skipped fails."""

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped:
        report.outcome, report.longrepr = "failed", str(report.longrepr[-1])
    return report
