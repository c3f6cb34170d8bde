"""Traces of a data-parallel job, from a small simulation of ranks that wait for each other."""

from traces import annotation, call, event, kernel, op, step, trace

REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL"
TRANSFER_US = 2000
ELEMENTS = 25_000_000


def write_job(
    folder,
    ranks=4,
    steps=4,
    *,
    kernel_scales=None,
    load_us=None,
    pause_us=None,
    offsets_us=None,
    metadata=True,
    skipped_steps=None,
    recordings=None,
):
    """A step is a load, 4 ms forward, 8 ms backward, an all-reduce, an update and a sync."""
    events, now, correlation = [[] for _ in range(ranks)], 1e6, 0

    def launch(rank, name, at, start, duration, **args):
        nonlocal correlation
        correlation += 1
        made = kernel(start, duration, correlation, name)
        made["args"] |= args
        events[rank] += [call(at, 5, correlation), made]

    for number in range(steps):
        ready = []
        for rank, own in enumerate(events):
            load, scale = (load_us or {}).get(rank, 100), (kernel_scales or {}).get(rank, 1)
            own.append(
                annotation(
                    "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", now + 1, load
                )
            )
            at = now + load + 10 + (pause_us or {}).get(rank, 0)
            launch(rank, "gemm", at, at + 10, 4000 * scale)
            for layer in range(8):
                own.append(
                    op("autograd::engine::evaluate_function: MmBackward0", at + 19 + 10 * layer, 8)
                )
                launch(
                    rank,
                    "gemm",
                    at + 20 + 10 * layer,
                    at + 10 + (4 + layer) * 1000 * scale,
                    1000 * scale,
                )
            ready.append((at + 110, at + 10 + 12000 * scale))
        end = max(gpu for _, gpu in ready) + TRANSFER_US + 37 * number**2
        notes = {
            "Collective name": "allreduce",
            "In msg nelems": ELEMENTS,
            "dtype": "Float",
            "Group size": ranks,
            "Process Group Name": "0",
        }
        for rank, (at, start) in enumerate(ready):
            launch(rank, REDUCE, at, start, end - start, **(notes if metadata else {}))
            events[rank].append(annotation("Optimizer.step#SGD.step", at + 9, 8))
            launch(rank, "multi_tensor_apply_kernel", at + 10, end, 500)
            events[rank].append(
                event("cuda_runtime", "cudaDeviceSynchronize", at + 20, end + 485 - at)
            )
            events[rank].append(step(number, now, end + 510 - now))
            if number < (skipped_steps or {}).get(rank, 0):
                events[rank].clear()
        now = end + 510

    for rank, own in enumerate(events):
        moved = [{**e, "ts": e["ts"] + (offsets_us or {}).get(rank, 0)} for e in own]
        facts = {"ridgeline": recordings[rank]} if recordings else {}
        text = trace(*moved, distributedInfo={"rank": rank, "world_size": ranks}, **facts)
        (folder / f"rank{rank}.json").write_text(text)
    return folder
