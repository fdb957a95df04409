"""Runs the command line as several hosts on this machine: real processes on loopback, with CPU devices."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence

import portpicker


class LocalPod:
    def __init__(
        self,
        arguments: Sequence[str],
        hosts: int,
        devices: int,
        environment: Callable[[int], Mapping[str, str]] = lambda host: {},
        program: Sequence[str] = ("-m", "relafjax.main"),
    ) -> None:
        """`devices` is for each host, and `environment` gives a host's own variables."""
        shared = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
        if hosts > 1:
            shared.update(RELAFJAX_COORDINATOR=f"127.0.0.1:{portpicker.pick_unused_port()}", RELAFJAX_HOSTS=str(hosts))
        self._logs = [tempfile.TemporaryFile("w+") for _ in range(hosts)]  # noqa: SIM115
        self.processes = [
            subprocess.Popen(
                [sys.executable, *program, *arguments],
                env={**shared, "RELAFJAX_HOST": str(host), **environment(host)},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
            for host, log in enumerate(self._logs)
        ]

    def running(self) -> bool:
        return all(process.poll() is None for process in self.processes)

    def wait(self, timeout: float = 300) -> tuple[list[int], list[str]]:
        """Each host's exit status and output. Nothing is left running."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            for process in self.processes:
                process.wait(timeout)
        outputs = []
        for process, log in zip(self.processes, self._logs, strict=True):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            with log:
                log.seek(0)
                outputs.append(log.read())
        return [process.wait() for process in self.processes], outputs
