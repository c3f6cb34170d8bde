"""usage: mcp_server.py RIDGELINE

Offers the command to an assistant over stdio. Each tool returns the command's brief JSON.
"""

from __future__ import annotations

import asyncio
import json
import re
import sys
import tempfile
from typing import Annotated, Any, Literal

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

READS = ToolAnnotations(read_only_hint=True, open_world_hint=False)
# The job's files are isolated, but what it does over the network is real.
STARTS_JOB = ToolAnnotations(read_only_hint=False, destructive_hint=True, open_world_hint=True)

Trace = Annotated[str, Field(description="The path of a trace, or of a folder of ranks")]
Job = Annotated[list[str], Field(description='Such as ["python", "train.py"]', min_length=1)]
Folder = Annotated[str, Field(description="The job's working folder")]
Fixes = Annotated[list[str] | None, Field(description='Ids of fixes, such as ["amp", "compile"]')]
Answer = dict[str, Any]

server = MCPServer(
    "ridgeline",
    instructions="Says why a GPU job is slow, and what each fix would save. After any edit for "
    "speed, call verify: it says whether the job still computes the same.",
)


def _flags(values: dict[str, Any]) -> list[str]:
    """Each as one word, so that no value can be taken for a flag."""
    spelt = {name: ",".join(v) if isinstance(v, list) else v for name, v in values.items()}
    return [
        f"--{name.replace('_', '-')}={value}"
        for name, value in spelt.items()
        if value not in (None, "")
    ]


async def _ask(command: list[str], rest: list[str], folder: str = ".") -> Answer:
    words = [*command, "--json", "--brief", *(["--", *rest] if rest else [])]
    try:
        process = await asyncio.create_subprocess_exec(
            sys.argv[1],
            *words,
            cwd=folder,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
    except (OSError, ValueError) as error:
        raise ToolError(str(error)) from error
    try:
        output, _ = await process.communicate()
    finally:
        if process.returncode is None:  # the call was cancelled, and this ends the job too
            process.terminate()
    text = output.decode(errors="replace")
    try:  # a simulated job prints before it
        answer: Answer = json.loads(text[text.rindex('{"schema"') :])
    except ValueError as error:
        raise ToolError(f"ridgeline ended with {process.returncode}, and no answer") from error
    if "error" in answer:
        raise ToolError(answer["error"])
    return answer


@server.tool(annotations=READS)
async def report(path: Trace, gpu: str | None = None) -> Answer:
    """Says why a job is slow, from its trace: the causes, and what each fix would save."""
    return await _ask(["report", *_flags({"gpu": gpu})], [path])


@server.tool(annotations=READS)
async def whatif(
    path: Trace,
    apply: Fixes = None,
    on: Annotated[str | None, Field(description="Another GPU, such as H200")] = None,
    gpus: int | None = None,
    batch_scale: float | None = None,
) -> Answer:
    """Predicts a traced job's step after some fixes, on other GPUs, or with another batch."""
    flags = _flags({"apply": apply, "on": on, "gpus": gpus, "batch_scale": batch_scale})
    return await _ask(["whatif", *flags], [path])


@server.tool(annotations=READS)
async def plan(
    kind: Literal["serve", "train"],
    model: Annotated[str, Field(description="A name such as llama3-70b, or a config.json")],
    options: Annotated[
        dict[str, str | int | float] | None,
        Field(
            description="Flags of `ridgeline plan`, by name. To serve: gpu, gpus, rate, "
            "concurrency, input_len, output_len, max_ttft_ms. To train: gpu, gpus, seq_len, "
            "batch, tokens."
        ),
    ] = None,
) -> Answer:
    """Chooses GPUs and a layout to serve or train a model. It needs no trace, and no GPU."""
    for name in options or {}:
        if not re.fullmatch(r"[a-z][a-z0-9_-]*", name) or name in ("html", "help"):
            raise ToolError(f"{name!r} is no option of this tool")
    return await _ask(["plan", kind, *_flags({**(options or {}), "model": model})], [])


@server.tool(annotations=STARTS_JOB)
async def simulate(
    command: Job,
    gpu: Annotated[str, Field(description="Such as H100", pattern="^[^,]+$")],
    folder: Folder = ".",
    apply: Fixes = None,
) -> Answer:
    """STARTS THE JOB, with no GPU and its files isolated. Predicts its step and its memory."""
    with tempfile.TemporaryDirectory() as output:
        flags = _flags({"simulate": gpu, "apply": apply, "output": output})
        return await _ask(["run", *flags], command, folder)


@server.tool(annotations=STARTS_JOB)
async def verify(
    command: Job,
    folder: Folder = ".",
    base: Annotated[str, Field(description="The git revision before the edit")] = "HEAD",
    seconds: Annotated[float | None, Field(description="To compare steps for; 20")] = None,
    timing: bool = True,
) -> Answer:
    """STARTS THE JOB several times, with its files isolated, and may take minutes. Says whether the
    working tree computes the same as a git revision, how far it looked, and how much faster it is.
    """
    flags = _flags({"base": base, "seconds": seconds}) + ([] if timing else ["--no-timing"])
    return await _ask(["verify", *flags], command, folder)


if __name__ == "__main__":
    server.run("stdio")
