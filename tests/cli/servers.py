"""Traces of serving engines, written by hand."""

from traces import annotation, call, kernel, trace

MARKS = {
    "vLLM": (
        "execute_context_1(2048)_generation_0(0)",
        "execute_32_context_0(sq0sk0sqsq0sqsk0)_generation_32(sq32sk65536sqsq32sqsk65536)",
    ),
    "SGLang": (
        "step[EXTEND bs=1 toks=2048]",
        "step[DECODE bs=32 g_sqsq=32 g_sqsk=65536 g_sk=65536]",
    ),
    "TensorRT-LLM": (
        "[Executor] _forward_step 7: 1 ctx reqs, 0 gen reqs",
        "[Executor] _forward_step 8: 0 ctx reqs, 32 gen reqs",
    ),
    "a server": (None, None),
}


def server(engine, product="nvjet_tst_{}_64x4"):
    """Llama 3 8B: a prefill of 60 ms, and then four decode steps of 10 ms, each one graph."""
    events, now = [], 1000
    for number, (mark, stretch) in enumerate([(MARKS[engine][0], 6)] + 4 * [(MARKS[engine][1], 1)]):
        gemm = product.format("256x128" if stretch > 1 else "128x8")
        attention = (
            "BatchPrefillWithPagedKVCacheKernel"
            if stretch > 1
            else "BatchDecodeWithPagedKVCacheKernel"
        )
        layer = [(gemm, 20), (attention, 100), (gemm, 15), (gemm, 110), (gemm, 55)]
        events += [annotation(mark, now, 50)] if mark else []
        events.append(call(now + 5, 20, number, "cudaGraphLaunch"))
        start = now
        for name, duration in [*layer * 32, (gemm, 390), ("reduce_kernel<ArgMaxOps>", 10)]:
            events.append(kernel(now + 30, duration * stretch, number, name))
            now += duration * stretch
        events.append(call(start + 60, now - start - 25, 99, "cudaDeviceSynchronize"))
        now += 50
    return trace(*events)
