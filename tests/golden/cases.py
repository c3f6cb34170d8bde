"""The golden cases: a command on a small input, whose whole output is kept in expected/."""

import subprocess
from pathlib import Path

from ranks import write_job
from servers import server
from traces import BINARY, ROOT

EXPECTED = Path(__file__).parent / "expected"

INPUTS = {
    "account": "tests/fixtures/recording-format-1-account.json.zst",
    "alexnet": "bench/accuracy/recordings/fit/h100-a/alexnet-train.base.json.zst",
    "bert": "examples/bert-infer.json.zst",
    "counters": "examples/faults.csv",
    "crash": "tests/fixtures/out-of-memory-format-1.json.gz",
    "crash-generate": "tests/fixtures/out-of-memory-generate.json.gz",
    "decode": "bench/accuracy/recordings/fit/h100-a/ffn-decode-infer.base.json.zst",
    "distilbert": "bench/accuracy/recordings/fit/h100-b/distilbert-infer.base.json.zst",
    "encoder": "tests/fixtures/encoder-eager.json.zst",
    "ffn": "bench/accuracy/recordings/fit/h100-a/ffn-wide-infer.base.json.zst",
    "ffn-fp8": "bench/accuracy/recordings/fit/h100-a/ffn-wide-infer.fp8.json.zst",
    "generate": "bench/llm/recordings/first/generate-pythia-1b/recording.json.zst",
    "gpt2": "examples/gpt2-train.json.zst",
    "graphs": "tests/fixtures/encoder-graph.json.zst",
    "loader": "bench/accuracy/recordings/held-out/h100-a/squeezenet-train.base.json.zst",
    "mlp": "examples/mlp-sync.json.zst",
    "prices": "examples/prices.txt",
    "ragged": "tests/fixtures/ragged-attention.json.zst",
    "recording": "tests/fixtures/recording-format-1.json.gz",
    "texts": "tests/fixtures/ragged-bert.json.zst",
    "searching": "bench/causes/recordings/cudnn_benchmark.json.zst",
    "stacks": "bench/accuracy/recordings/fit/h100-b/dlrm-train.base.stack.json.zst",
    "vgg": "bench/accuracy/recordings/fit/h100-b/vgg-infer.base.json.zst",
}

# The input on which each fix has something to do.
FIXES = {
    "amp": "mlp",
    "attention-backend": "ragged",
    "bf16": "vgg",
    "bucket-size": "ranks --apply overlap-communication",
    "channels-last": "vgg",
    "checkpointing": "gpt2",
    "compile": "bert",
    "cuda-graphs": "bert",
    "fp8": "ffn",
    "fp8-kv-cache": "server --kind decode",
    "fused-attention": "gpt2",
    "fused-optimizer": "mlp",
    "gpu-data": "account",
    "grad-accumulation": "mlp",
    "gradient-compression": "ranks",
    "int4-weights": "decode",
    "memory-pool": "alexnet",
    "no-checkpointing": "account",
    "no-cudnn-search": "searching",
    "no-sync": "mlp",
    "overlap-communication": "ranks",
    "pad-lengths": "texts",
    "pad-matrices": "gpt2",
    "pinned": "vgg",
    "prefetch": "vgg",
    "sparse-2-4": "ffn",
    "static-cache": "generate",
    "tf32": "distilbert",
    "workers": "loader",
}

REPORTED = "alexnet bert counters crash crash-generate ffn generate graphs loader mlp ranks"
TRANSFORMER = "estimate transformer --model llama3-8b --seq-len 2048"
SERVING = "plan serve --model llama3-70b --rate 20 --input-len 1024 --output-len 256"

# Each is run as it is, and again with --json.
CASES = {
    **{f"report-{name}": f"report {name} --top 3" for name in REPORTED.split()},
    "report-account": "report account --top 3 --by source",
    "report-recording": "report recording",
    "report-server": "report server --model llama3-8b --price H100=3",
    "report-stacks": "report stacks --top 3 --by kernel",
    **{f"fix-{fix}": f"whatif {name} --apply {fix}" for fix, name in FIXES.items()},
    "fix-fp8-in-training": "whatif gpt2 --apply fp8",
    "fix-graphs-in-generate": "whatif generate --apply cuda-graphs",
    "fix-weights-in-server": "whatif server --apply fp8 --model llama3-8b",
    "whatif-batch": "whatif mlp --batch-scale 4 --check-replay",
    "whatif-batch-sweep": "whatif server --model llama3-8b --sweep batch",
    "whatif-cache": "whatif decode --set l2_mib=400",
    "whatif-clock-sweep": "whatif ffn --sweep clock=1000:1900:3",
    "whatif-context": "whatif generate --context-scale 4",
    "whatif-gpus": "whatif mlp --gpus 4",
    "whatif-other-gpu": "whatif ffn --on H200 --price H200=4",
    "whatif-straggler": "whatif ranks --cure-rank 1",
    "diff": "diff ffn ffn-fp8",
    "diff-by-module": "diff account ragged --by module",
    "diff-by-phase": "diff account ragged --by phase",
    "diff-graphs": "diff encoder graphs",
    "estimate-attention": "estimate attention --batch 4 --heads 32 --q-len 2048 --head-dim 128",
    "estimate-collectives": "estimate collectives --op all_reduce --gpus 8 --bytes 100000000",
    "estimate-decode": f"{TRANSFORMER} --mode decode --batch 16 --launch graphs",
    "estimate-gemm": "estimate gemm --m 4096 --n 4096 --k 4096",
    "estimate-train": f"{TRANSFORMER} --batch 16 --gpus 16 --tensor-parallel 4",
    "plan-serve": f"{SERVING} --gpu H100,B200 --weights fp8 --price prices",
    "plan-serve-unfit": f"{SERVING} --gpu A10G --gpus 1",
    "plan-train": "plan train --model llama3-8b --gpu H100 --gpus 4 --seq-len 2048 --batch 64",
    "gpus": "gpus",
    "recipes": "recipes",
}


def write_inputs(folder):
    """Under short names, so that no output holds a path of the machine."""
    for name, path in INPUTS.items():
        (folder / name).symlink_to(ROOT / path)
    (folder / "server").write_text(server("vLLM"))
    (folder / "ranks").mkdir()
    write_job(folder / "ranks", ranks=2, load_us={1: 3000})


def outputs(name, folder):
    """What a case prints, by the name of the file that keeps it."""

    def printed(*flags):
        command = [BINARY, *CASES[name].split(), *flags]
        done = subprocess.run(command, cwd=folder, env={}, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    text = printed()
    return {
        f"{name}.txt": f"$ ridgeline {CASES[name]}\n{text.stdout}{text.stderr}",
        f"{name}.json": printed("--json").stdout,
    }
