"""What a program can rely on, as lines: commands, flags, JSON fields and Python names.

To record a release: python tests/compat/surface.py > tests/compat/release-VERSION.txt
"""

import inspect
import json
import re

import ridgeline
from cases import EXPECTED, FIXES
from traces import leaves, run


def flags():
    listed = run("--help").stdout.decode().partition("Subcommands:")[2]
    for command in re.findall(r"^  (\w+) ", listed, re.M):
        yield f"command {command}"
        options = re.findall(r"^  (-\S+)", run(command, "--help").stdout.decode(), re.M)
        yield from (f"flag {command} {flag}" for flag in ",".join(options).split(","))


def json_fields():
    """From the golden reports, which another test holds against the binary."""
    for file in EXPECTED.glob("*.json"):
        command = file.with_suffix(".txt").read_text().split()[2]
        for path in leaves(json.loads(file.read_text())):
            keys = [key for key in path.split("/")[1:] if not key.isdigit()]
            yield from (f"json {command} {'.'.join(keys[: n + 1])}" for n in range(len(keys)))


def arguments(name, function):
    for place, argument in enumerate(inspect.signature(function).parameters.values()):
        is_positional = argument.kind == argument.POSITIONAL_OR_KEYWORD
        if not argument.name.startswith("_"):
            yield f"python {name}({argument.name})"
            yield from [f"python {name}({argument.name}) at {place}"] * is_positional
            yield from [f"python {name}({argument.name}) optional"] * (
                argument.default is not argument.empty
            )


def python_names():
    named = {name: getattr(ridgeline, name) for name in ridgeline.__all__}
    for name, value in vars(ridgeline.results).items():
        if inspect.isclass(value) and value.__module__.startswith("ridgeline"):
            named[f"results.{name}"] = value
    for name, value in named.items():
        yield f"python {name}"
        if inspect.isfunction(value):
            yield from arguments(name, value)
        if inspect.isclass(value):
            members = [*dir(value), *getattr(value, "__dataclass_fields__", ())]
            own = set(members) - set(dir(Exception))
            yield from (f"python {name}.{member}" for member in own if member[0] != "_")
            yield from (f"python {name} is a {base.__name__}" for base in value.__mro__[1:-1])
        if name.startswith("results.") and not issubclass(value, ridgeline.results.Result):
            yield from arguments(name, value)
    changes = [name for name in dir(ridgeline._core.Changes) if name[0] != "_"]
    yield from (f"python whatif({name})" for name in changes)


def surface():
    return {*flags(), *json_fields(), *python_names(), *(f"fix {fix}" for fix in FIXES)}


if __name__ == "__main__":
    print("\n".join(sorted(surface())))
