"""A training loop on an H100, written event by event. Times are in microseconds."""

from contextlib import contextmanager

from traces import H100, annotation, call, event, kernel, op, step, trace

BACKWARD = "autograd::engine::evaluate_function: MmBackward0"


class Loop:
    def __init__(self, device=H100, **envelope):
        self.device, self.envelope = device, envelope
        self.events, self.now, self.free_at, self.correlation = [], 1000, 0, 0

    def text(self):
        return trace(*self.events, device=self.device, **self.envelope)

    @contextmanager
    def within(self, make, name, **options):
        start = self.now
        self.now += 2
        yield
        self.now += 2
        self.events.append(make(name, start, self.now - start, **options))
        self.now += 1

    def op(self, name, dims=None, dtype="c10::BFloat16"):
        return self.within(op, name, dims=dims, dtype=dtype)

    def range(self, name):
        return self.within(annotation, name)

    def frame(self, name):
        return self.within(lambda *rest: event("python_function", *rest), name)

    def steps(self, count):
        for number in range(count):
            with self.within(step, number):
                yield number
                self.call("cudaStreamSynchronize", waits=True)

    def call(self, name, time=5, waits=False):
        self.correlation += 1
        end = max(self.now, self.free_at if waits else 0) + time
        self.events.append(call(self.now, end - self.now, self.correlation, name))
        self.now = end + 1

    def launch(self, name, time, cat="kernel", waits=False, **args):
        start = max(self.now + 8, self.free_at + 1)
        self.free_at = start + time
        self.call("cudaLaunchKernel" if cat == "kernel" else "cudaMemcpyAsync", waits=waits)
        made = kernel(start, time, self.correlation, name, cat=cat)
        made["args"] |= args
        self.events.append(made)

    def product(self, time=1000, dtype="c10::BFloat16", name="nvjet_128x128", waits=False):
        with self.op("aten::mm", [[8192, 4096], [4096, 4096]], dtype):
            self.launch(name, time, waits=waits)

    def copy(self, kind, size, gb_s):
        with self.op("aten::copy_"):
            self.launch(f"Memcpy {kind}", size / gb_s / 1e3, "gpu_memcpy", bytes=size)

    def all_reduce(self, elements, gb_s):
        notes = {"Collective name": "allreduce", "In msg nelems": elements, "dtype": "Float"}
        with self.op("record_param_comms"):
            time = 20 + 4 * elements / gb_s / 1e3
            self.launch("ncclDevKernel_AllReduce", time, **notes, **{"Group size": 2})

    def passes(self, layers=4, after_each=lambda: None):
        for _ in range(layers):
            self.product()
        for _ in range(layers):
            with self.op(BACKWARD):
                self.product()
                after_each()

    def update(self):
        with self.range("Optimizer.step#SGD.step"):
            self.launch("multi_tensor_apply_kernel", 100)
