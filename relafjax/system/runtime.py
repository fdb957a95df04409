"""This process's devices: what they compute in, and how JAX is set up for them."""

import ctypes
import logging
import platform
from pathlib import Path

import jax
import jax.numpy as jnp

from relafjax.system import downloads, hosts

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # glibc's mallopt parameters


def start() -> bool:
    """For a command that may run on several hosts. Returns whether this one speaks."""
    hosts.connect()
    tune_for_cpu()
    if not hosts.is_leader():
        logging.getLogger("relafjax").setLevel(logging.ERROR)
    return hosts.is_leader()


def compute_dtype(precision: str) -> jnp.dtype:
    if precision == "auto":
        precision = "float32" if jax.default_backend() == "cpu" else "bfloat16"
    return jnp.dtype(precision)


def has_native_bfloat16() -> bool:
    features = Path("/proc/cpuinfo")
    return jax.default_backend() == "cpu" and features.exists() and "avx512_bf16" in features.read_text()


def describe() -> str:
    return f"{jax.device_count()} x {jax.devices()[0].device_kind} on {jax.process_count()} host(s)"


def cache_compiled_code() -> None:
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(downloads.cache_dir() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def tune_for_cpu() -> None:
    """Keeps freed memory, since each step would otherwise get its scratch space from the system anew, page by page.

    glibc keeps large blocks for the main thread only, so CPU programs are run on it. Call this before any other use
    of JAX. It affects the whole process, so only the command line does.
    """
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    if jax.default_backend() == "cpu" and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, -1)
