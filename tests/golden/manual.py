"""The manual's sample output: a `console` block holds a command and the start of what it prints."""

import re
import shlex
import subprocess

from traces import BINARY, ROOT

PAGES = sorted((ROOT / "docs").glob("*.md"))
BLOCK = re.compile(r"^```console\n\$ ridgeline ((?:.*\\\n)*.*)\n((?s:.*?))^```", re.MULTILINE)


def refreshed(page):
    """Each block keeps its number of paragraphs. Commands run in the repository's root."""

    def rerun(block):
        words = shlex.split(block[1].replace("\\\n", ""))
        done = subprocess.run([BINARY, *words], cwd=ROOT, env={}, capture_output=True, text=True)
        assert done.returncode < 2, done.stderr
        paragraphs = (done.stdout + done.stderr).strip("\n").split("\n\n")
        kept = block[2].count("\n\n") + 1
        shown = "\n\n".join(paragraphs[:kept]) + "\n..." * (kept < len(paragraphs))
        return f"```console\n$ ridgeline {block[1]}\n{shown}\n```"

    return BLOCK.sub(rerun, page.read_text())
