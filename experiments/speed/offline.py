"""Compiles each model's step for an H100, on a machine that needs no GPU, and says what the compiler made of it.

    make offline [OFFLINE='--models xception --jobs train:32 --devices 1']

The last figure is an estimate for comparing designs, not a timing. Each launch counts as its operands and results at
2.7 TB/s, or as 2 microseconds if that is more. Arithmetic, gaps and exchanges between devices are left out.
"""

import argparse
import collections
import contextlib
import dataclasses
import math
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

import jax
from jax.experimental import topologies

from experiments.speed.cases import MODELS, USUAL_MODELS, Case
from relafjax.inference.forward import Forward
from relafjax.models import contract
from relafjax.ops import Form, trial
from relafjax.system.mesh import Devices

H100 = """
platform_name: "CUDA" device_description_str: "offline" dnn_version_info { major: 9 minor: 10 }
gpu_device_info {
  cuda_compute_capability { major: 9 minor: 0 } core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  memory_bandwidth: 3352320000000 l2_cache_size: 52428800 device_memory_size: 84978434048
}"""
# cuDNN's attention cannot be compiled without a card, so XLA's stands in for it.
KERNELS = dataclasses.replace(trial.untried(trial.ops_for("bfloat16", 9)), compiler_options=trial.COMPILER_OPTIONS)
BYTES_A_MILLISECOND, SHORTEST_LAUNCH = 2.7e9, 0.002

INSTRUCTION = re.compile(r"%(\S+) = (.*?) ([a-z\-]+)\((.*?)\)(,.*|$)", re.MULTILINE)
COLLECTIVE = re.compile(r" = (.*?) (all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute)(-start)?\(")
ARRAY = re.compile(r"\b[a-z]+(\d*)\[([\d,]*)\]")
FREE = ("parameter", "constant", "bitcast", "get-tuple-element", "tuple")


class Exchange(NamedTuple):
    kind: str
    size: int  # bytes
    holds_a_map: bool


def h100s(count: int = 1) -> list[jax.Device]:
    return topologies.get_topology_desc("", "cuda", target_config=H100, topology=f"1x1x{count}").devices


def compile_case(case: Case, form: Form, devices: Devices) -> jax.stages.Compiled:
    if case.training:
        trainer = case.trainer("bfloat16", form, devices)
        totals, batch = jax.eval_shape(lambda *shapes: shapes, trainer.no_totals(), case.inputs(devices.count))
        return trainer.step.lower(trainer.prepared_shapes, trainer.state_shapes, totals, batch).compile()
    model = case.build("bfloat16")
    forward = Forward(model, case.size, form, devices, case.batch)
    return forward.logits.lower(forward.prepare.eval_shape(contract.shapes(model, case.size)), forward.batch).compile()


def arrays(types: str) -> list[tuple[int, list[int]]]:
    """Each one's bytes for a value, and its shape. A flat array of bytes is a library's scratch space."""
    found = ARRAY.findall(re.sub(r"[su]8\[\d+\]", "", types))
    return [(int(bits or 8) // 8, [int(length) for length in re.findall(r"\d+", shape)]) for bits, shape in found]


def size(types: str) -> int:
    return sum(width * math.prod(shape) for width, shape in arrays(types))


def launches(program: str) -> Iterator[tuple[str, float]]:
    """Each one's kind, and its traffic in milliseconds."""
    results = {}
    for name, types, op, operands, rest in INSTRUCTION.findall(program[program.index("\nENTRY") :]):
        results[name] = types
        if op not in FREE and not op.startswith(("all-", "async-", "reduce-scatter", "collective-")):
            moved = size(types)
            for operand, element in set(re.findall(r"%([\w.\-]+)(?:#(\d+))?", operands)):  # `#` picks from a tuple
                moved += size(
                    [found[0] for found in ARRAY.finditer(results[operand])][int(element)]
                    if element
                    else results[operand]
                )
            target = re.search(r'custom_call_target="([^"]+)"', rest)
            yield (
                target[1] if target else re.sub(r"[._]\d+", "", name),
                max(SHORTEST_LAUNCH, moved / BYTES_A_MILLISECOND),
            )


def exchanges(program: str, batch: int) -> list[Exchange]:
    """A map is known by the global `batch` that it would have once gathered, and by its size."""
    found = []
    for types, kind, is_start in COLLECTIVE.findall(program):
        results = arrays(types)
        if kind == "all-gather" and is_start:  # Its type lists the operands too.
            results = results[len(results) // 2 :]
        maps = [shape for _, shape in results if len(shape) > 2 and shape[0] == batch]
        found.append(Exchange(kind, sum(width * math.prod(shape) for width, shape in results), bool(maps)))
    return found


@contextlib.contextmanager
def ptxas_reports() -> Iterator[list[str]]:
    """What the assembler says of each of our kernels, which it writes straight to the process's output."""
    os.environ["MOSAIC_GPU_DUMP_PTXAS"] = "1"
    lines: list[str] = []
    sys.stdout.flush()
    saved = {number: os.dup(number) for number in (1, 2)}
    with tempfile.TemporaryFile("w+") as file:
        for number in saved:
            os.dup2(file.fileno(), number)
        try:
            yield lines
        finally:
            for number, original in saved.items():
                os.dup2(original, number)
                os.close(original)
            file.seek(0)
            lines += file


def describe(case: Case, form: Form, count: int, shards: int, detail: bool) -> tuple[str, bool]:
    """The case's lines, and whether it is free of spills and gathered maps."""
    with ptxas_reports() as reports:
        compiled = compile_case(case, form, Devices(shards, h100s(count)))
    program, memory = compiled.as_text() or "", compiled.memory_analysis()
    spills = sum(bool(re.search(r"spilled to local memory", line)) for line in reports)
    times, sent = collections.defaultdict(list), exchanges(program, case.batch * count)
    for kind, milliseconds in launches(program):
        times[kind].append(milliseconds)
    longest = sorted(times.items(), key=lambda item: -sum(item[1]))[: 12 * detail]
    lines = [f"  {sum(each):6.2f} ms x{len(each):<4} {kind}" for kind, each in longest]
    for kind in sorted({exchange.kind for exchange in sent}):
        sizes = [exchange.size for exchange in sent if exchange.kind == kind]
        lines.append(f"  {len(sizes)} {kind}, {sum(s < 2**16 for s in sizes)} under 64 KB, {sum(sizes) / 1e6:.1f} MB")
    gathered = sum(exchange.holds_a_map for exchange in sent)
    lines.append(
        f"{case} on {count} H100: {sum(map(len, times.values()))} launches, "
        f"{getattr(memory, 'temp_size_in_bytes', 0) / 2**30:.1f} GiB of scratch, {len(sent)} collectives, "
        f"{gathered} gathered maps, {spills} spills, estimated traffic {sum(map(sum, times.values())):.1f} ms"
    )
    return "\n".join(lines), not (spills or gathered)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=USUAL_MODELS)
    parser.add_argument("--jobs", nargs="+", default=["train:32", "infer:128"], help="with the batch of each device")
    parser.add_argument("--devices", nargs="+", type=int, default=[1], help="such as 1 8")
    parser.add_argument("--shards", type=int, default=1, help="as train.shards")
    parser.add_argument("--kernels", choices=("auto", "portable"), default="auto")
    parser.add_argument("--profile", action="store_true", help="also print the traffic by kind of launch")
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    form = KERNELS if options.kernels == "auto" else Form()
    clean: list[bool] = []
    for case in [Case(model, job) for model in options.models for job in options.jobs]:
        for count in options.devices:
            text, is_clean = describe(case, form, count, min(options.shards, count), options.profile)
            print(text, flush=True)
            clean.append(is_clean)
    sys.exit(not all(clean))


if __name__ == "__main__":
    main()
