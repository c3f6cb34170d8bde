"""`ridgeline mcp`, driven by the SDK's own client."""

import asyncio
import json
import os
import sys
from pathlib import Path

from jobs import PYTHON, RIDGELINE
from mcp import Client, StdioServerParameters
from repositories import commit

TRACE = str(Path(__file__).resolve().parents[2] / "examples/mlp-sync.json.zst")
JOB = """\
import sys, torch
model = torch.nn.Linear(8, 8, device=sys.argv[1])
for step in range(30):
    print("chatter", {"schema": step})
    model(torch.ones(8, 8, device=sys.argv[1])).sum()
"""


async def use_each_tool(folder, python):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    server = StdioServerParameters(
        command=str(RIDGELINE), args=["mcp"], env={**os.environ, "PATH": path}
    )
    async with Client(server) as client:

        async def call(tool, **arguments):
            result = await client.call_tool(tool, arguments)
            assert not result.is_error, result
            assert len(json.dumps(result.structured_content, separators=(",", ":"))) <= 4096
            return result.structured_content

        tools = (await client.list_tools()).tools
        starts_job = {tool.name: not tool.annotations.read_only_hint for tool in tools}
        assert starts_job == {tool.name: "STARTS THE JOB" in tool.description for tool in tools}
        assert starts_job == {
            "report": False,
            "whatif": False,
            "plan": False,
            "simulate": True,
            "verify": True,
        }

        assert (await call("report", path=TRACE))["fixes"]
        whatif = await call("whatif", path=TRACE, apply=["no-sync"])
        assert whatif["after"]["step_ms"] < whatif["before"]["step_ms"]
        options = {"gpu": "H100", "gpus": 1, "concurrency": 8, "input_len": 128, "output_len": 16}
        assert "H100" in json.dumps(await call("plan", kind="serve", model="gpt2", options=options))
        job = {"command": [PYTHON, "job.py", "cuda"], "folder": str(folder)}
        assert (await call("simulate", gpu="H100", **job))["simulation"]["fits"]
        job["command"] = [*python, "job.py", "cpu"]
        assert (await call("verify", **job))["results"]["reason"].startswith("in step 1 outputs")

        refused = await client.call_tool("report", {"path": "--html=page.html"})
        assert (refused.is_error, "No such file" in refused.content[0].text) == (True, True)


def test_a_client_drives_each_tool(tmp_path, python):
    commit(tmp_path, {"job.py": JOB})
    (tmp_path / "job.py").write_text(JOB.replace("ones", "zeros"))
    asyncio.run(use_each_tool(tmp_path, python))
    assert sorted(os.listdir(tmp_path)) == [".git", "job.py"]
