"""Times PyTorch's graphs. Prints each workload's name, then microseconds a run for each batch."""

import sys
import time
from collections.abc import Callable
from typing import NamedTuple

UNAVAILABLE = 77
WARM_UP_SECONDS = 0.15
MEASUREMENT_SECONDS = 0.4

try:
    import torch
except ImportError:
    sys.exit(UNAVAILABLE)


class Workload(NamedTuple):
    buffers: int
    depth: int
    batch: int
    host_time: bool


WORKLOADS = {
    "launch": Workload(buffers=1, depth=1, batch=32, host_time=True),
    "build": Workload(buffers=1, depth=400, batch=1, host_time=True),
    "chain": Workload(buffers=1, depth=1000, batch=8, host_time=False),
    "wide": Workload(buffers=64, depth=4, batch=20, host_time=False),
}


def time_batches(run: Callable[[], None], workload: Workload, seconds: float) -> list[float]:
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        for _ in range(workload.batch):
            run()
        returned = time.perf_counter()
        torch.cuda.synchronize()
        end = returned if workload.host_time else time.perf_counter()
        times.append((end - start) * 1e6 / workload.batch)
    return times


def measure(name: str) -> list[float]:
    workload = WORKLOADS[name]
    buffers = [torch.zeros(1024, device="cuda") for _ in range(workload.buffers)]

    def step() -> None:
        for buffer in buffers:
            for _ in range(workload.depth):
                buffer.add_(1.0)

    # `torch.cuda.graph` would also wait for the device and empty the allocator's cache.
    def capture() -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()
        step()
        graph.capture_end()
        return graph

    def build() -> None:
        capture().replay()

    def output_of(run: Callable[[], None]) -> torch.Tensor:
        for buffer in buffers:
            buffer.zero_()
        run()
        return torch.cat(buffers).cpu()

    expected = output_of(step)
    run = build if name == "build" else capture().replay
    if not torch.equal(output_of(run), expected):
        sys.exit(f"{name}: the graph's output differs from the eager one")
    time_batches(run, workload, WARM_UP_SECONDS)
    return time_batches(run, workload, MEASUREMENT_SECONDS)


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit(UNAVAILABLE)
    print("version", torch.__version__)
    with torch.cuda.stream(torch.cuda.Stream()):
        for name in sys.argv[1:]:
            print(name, *(f"{micros:.3f}" for micros in measure(name)))


main()
