"""The manual's sample output: a `console` block holds a command and the start of what it prints.

A command that is slow, or whose output varies, has a comment above its block. That names a command
which prints the same from a stored recording.
"""

import re
import shlex
import subprocess

from traces import BINARY, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(
    r"^(?P<head>(?:<!-- the same as: (?P<stand_in>.*) -->\n)?"
    r"```console\n\$ ridgeline (?P<command>(?:.*\\\n)*.*)\n)(?P<output>(?s:.*?))^```",
    re.MULTILINE,
)


def refreshed(page):
    """Each block keeps its number of paragraphs. Commands run in the repository's root."""

    def rerun(block):
        words = shlex.split(block["stand_in"] or block["command"].replace("\\\n", ""))
        done = subprocess.run([BINARY, *words], cwd=ROOT, env={}, capture_output=True, text=True)
        assert done.returncode < 2, done.stderr
        paragraphs = (done.stdout + done.stderr).strip("\n").split("\n\n")
        kept = block["output"].count("\n\n") + 1
        shown = "\n\n".join(paragraphs[:kept]) + "\n..." * (kept < len(paragraphs))
        return f"{block['head']}{shown}\n```"

    return BLOCK.sub(rerun, page.read_text())
