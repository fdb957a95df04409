"""Times our networks against their PyTorch twins, on this machine, in one run.

    python -m experiments.speed.networks [--models=relaf_net] [--jobs train:32 infer:128] [--profile]

On a GPU the rival is PyTorch at its best: bfloat16, channels-last, torch.compile, CUDA graphs and fused Adam. On a CPU
it is eager and channels-last. "papers" is float32 and eager, with ALFEM as printed. Each case has a process to itself.
"""

import argparse
import collections
import concurrent.futures
import gzip
import json
import multiprocessing
import re
import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from relafjax import runtime, tables
from relafjax.data.augment import Augmentation
from relafjax.evaluation.forward import Forward
from relafjax.models import registry
from relafjax.training.mesh import Layout
from relafjax.training.step import Totals, Trainer

SIZE = 299


class Case(NamedTuple):
    model: str
    training: bool
    batch: int
    on_gpu: bool

    def inputs(self) -> dict[str, np.ndarray]:
        index = np.arange(self.batch, dtype=np.uint32)
        images = np.random.default_rng(0).integers(256, size=(self.batch, SIZE, SIZE, 3), dtype=np.uint8)
        return {"image": images, "label": (index % 2).astype(np.int32), "index": index}

    def variables(self) -> registry.Variables:
        """On the host, so that PyTorch has the GPU to itself."""
        random = np.random.default_rng(0)

        def draw(path: Any, leaf: Any) -> np.ndarray:
            if leaf.ndim == 1:
                return np.full(leaf.shape, path[-1].key in ("scale", "var"), np.float32)
            return random.standard_normal(leaf.shape, np.float32) / float(np.prod(leaf.shape[:-1])) ** 0.5

        return jax.tree_util.tree_map_with_path(draw, registry.shapes(registry.build({"name": self.model}), SIZE))


class Timing(NamedTuple):
    seconds: float
    first_step: float
    peak_bytes: int
    kernels: list[tuple[str, float]]


def clock(run: Callable[[int], object], on_gpu: bool) -> tuple[float, float]:
    """The median time of a step over three runs, and the time of the first step."""

    def timed(steps: int) -> float:
        start = time.perf_counter()
        run(steps)
        return (time.perf_counter() - start) / steps

    first = timed(1)
    timed(5 if on_gpu else 1)
    return statistics.median(timed(10 if on_gpu else 1) for _ in range(3)), first


def host_peak() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def time_jax(case: Case, profile: bool) -> Timing:
    """The step and the forward pass that the product runs, from uint8, with augmentation."""
    runtime.tune_for_cpu()
    model = registry.build({"name": case.model}, runtime.compute_dtype("auto"))
    if case.training:
        layout = Layout(case.batch, devices=jax.devices()[:1])
        optimizer = optax.chain(optax.add_decayed_weights(1e-8), optax.adam(2e-4))
        trainer = Trainer(model, SIZE, optimizer, Augmentation(), layout, 0)
        step, batch = trainer.compile(trainer.state_shapes), layout.place_batch(case.inputs())
        carried = trainer.initial_state(case.variables()), layout.place(jax.device_get(Totals.empty()))

        def run(steps: int) -> None:
            nonlocal carried
            for _ in range(steps):
                carried = step(*carried, batch)
            jax.block_until_ready(carried)
    else:
        forward = Forward(model, SIZE, jax.devices()[:1], case.batch)
        variables, crops = forward.place(case.variables()), list(case.inputs()["image"])

        def run(steps: int) -> None:
            forward.score_crops(variables, crops * steps)

    seconds, first = clock(run, case.on_gpu)
    peak = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use") or host_peak()
    return Timing(seconds, first, peak, kernel_times(run, case.on_gpu) if profile else [])


def kernel_times(run: Callable[[int], object], on_gpu: bool) -> list[tuple[str, float]]:
    """Milliseconds a step for each kind of kernel, longest first."""
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, create_perfetto_trace=True):
            run(1)
        events = json.loads(gzip.decompress(next(Path(folder).rglob("perfetto_trace.json.gz")).read_bytes()))[
            "traceEvents"
        ]
    threads = (event for event in events if event.get("name") == "thread_name")
    streams = {(event["pid"], event["tid"]) for event in threads if "Stream" in event["args"]["name"]}
    totals: dict[str, float] = collections.defaultdict(float)
    for event in events:
        if event.get("ph") == "X" and (
            (event["pid"], event["tid"]) in streams if on_gpu else "hlo_op" in event.get("args", {})
        ):
            totals[re.sub(r"[_.]\d+", "", event["name"])[:70]] += event["dur"] / 1000
    return sorted(totals.items(), key=lambda item: -item[1])[:16]


def time_torch(case: Case, as_papers: bool) -> Timing:
    import torch

    from experiments.speed.twins import Twin

    jax.config.update("jax_platforms", "cpu")
    torch.backends.cudnn.benchmark = True
    device, compiled = "cuda" if case.on_gpu else "cpu", case.on_gpu and not as_papers
    layout = torch.contiguous_format if as_papers else torch.channels_last
    net = Twin(case.model, case.variables(), folded=not as_papers).to(device, memory_format=layout)  # type: ignore[call-overload,unused-ignore]
    optimizer = torch.optim.Adam(
        net.train(case.training).parameters(), 2e-4, weight_decay=1e-8, fused=not as_papers or None
    )
    forward = torch.compile(net, mode="reduce-overhead") if compiled else net
    images, labels = (torch.tensor(case.inputs()[name], device=device).float() for name in ("image", "label"))
    images = (images / 127.5 - 1).permute(0, 3, 1, 2).contiguous(memory_format=layout)

    def run(steps: int) -> None:
        for _ in range(steps):
            if compiled:
                torch.compiler.cudagraph_mark_step_begin()
            with torch.set_grad_enabled(case.training), torch.autocast(device, torch.bfloat16, enabled=compiled):
                logits = forward(images)
            if case.training:
                torch.nn.functional.binary_cross_entropy_with_logits(logits.float(), labels).backward()
                optimizer.step()
                optimizer.zero_grad()
        if case.on_gpu:
            torch.cuda.synchronize()

    return Timing(*clock(run, case.on_gpu), torch.cuda.max_memory_allocated() if case.on_gpu else host_peak(), [])


def alone(function: Callable[..., Any], *arguments: Any) -> Any:
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def device_kind() -> str:
    return jax.devices()[0].device_kind


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--models", nargs="+", default=["xception", "relaf_net", "wavelet_csa"])
    parser.add_argument(
        "--jobs", nargs="+", help="default: train:32 train:128 infer:128 on a GPU, train:8 infer:8 on a CPU"
    )
    parser.add_argument("--rivals", nargs="*", choices=("best", "papers"), default=["best", "papers"])
    parser.add_argument("--profile", action="store_true", help="also print our time by kernel")
    options = parser.parse_args()
    device = alone(device_kind)
    on_gpu = device != "cpu"

    rows: list[list[object]] = [[device, "job", "side", "ms", "images/s", "our speed-up", "peak GiB", "first step, s"]]
    for model in options.models:
        for job in options.jobs or (["train:32", "train:128", "infer:128"] if on_gpu else ["train:8", "infer:8"]):
            case = Case(model, job.startswith("train"), int(job.partition(":")[2]), on_gpu)
            ours = alone(time_jax, case, options.profile)
            print(f"{model} {job}", *(f"  {ms:9.2f} ms  {name}" for name, ms in ours.kernels), sep="\n", flush=True)
            sides = {"relafjax": ours} | {
                f"PyTorch, {name}": alone(time_torch, case, name == "papers") for name in options.rivals
            }
            for side, (seconds, first, peak, _) in sides.items():
                speed = f"{1000 * seconds:.1f}", f"{case.batch / seconds:.1f}", f"{seconds / ours.seconds:.2f}x"
                rows.append([model, job, side, *speed, f"{peak / 2**30:.1f}", f"{first:.0f}"])
    print(tables.align(rows))


if __name__ == "__main__":
    main()
