"""The manual agrees with the command, and with itself."""

import re

import pytest
from manual import BLOCK, PAGES, refreshed
from traces import ROOT

WITH_SAMPLES = [page for page in PAGES if BLOCK.search(page.read_text())]


@pytest.mark.parametrize("page", WITH_SAMPLES, ids=lambda page: page.name)
def test_sample_output_is_what_the_command_prints(page):
    assert page.read_text() == refreshed(page)


def anchors_of(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def test_every_link_leads_somewhere():
    broken = []
    for page in [ROOT / "README.md", *PAGES]:
        for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []
