"""Help, suggestions and completion."""

import re
import subprocess

import pytest
from traces import BINARY, refusal, run

COMMANDS = re.findall(
    r"^  (\w+)  ", run("--help").stdout.decode().lower().partition("subcommands:")[2], re.M
)


def test_every_command_has_an_example():
    assert len(COMMANDS) > 10
    for command in COMMANDS:
        assert re.search(rf"Example: .*ridgeline {command}".encode(), run(command, "--help").stdout)


@pytest.mark.parametrize(
    ("words", "meant"),
    [
        ("reprot t.json", "report"),
        ("whatif t.json --aply=amp", "--apply"),
        ("run --sotp -- true --its-own", "--stop"),
    ],
)
def test_a_mistyped_word_gets_a_suggestion(words, meant):
    assert f"Did you mean '{meant}'" in refusal(*words.split())


@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ("wh", "whatif"),
        ("whatif --power", "--power-limit"),
        ("run --apply amp,comp", "amp,compile"),
        ("whatif --on H200", "H200-NVL H200"),
    ],
)
def test_bash_completes(typed, completed):
    script = """source <("$0" completion bash)
        COMP_WORDS=(ridgeline "$@"); COMP_CWORD=$#; _ridgeline; echo "${COMPREPLY[@]}"
    """
    assert (
        subprocess.check_output(["bash", "-c", script, BINARY, *typed.split()], text=True).strip()
        == completed
    )
