"""The processes of a multi-host run. On one machine, nothing here contacts anything."""

import functools
import json
import os
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from relafjax.errors import UserError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def connect() -> None:
    """Joins the other hosts, if the environment says that there are any."""
    if jax.distributed.is_initialized():
        return
    address = os.environ.get("RELAFJAX_COORDINATOR", "")
    if address and address != "auto":
        count, index = (os.environ.get(name, "") for name in ("RELAFJAX_HOSTS", "RELAFJAX_HOST"))
        if not (count.isdigit() and index.isdigit() and int(index) < int(count)):
            raise UserError(
                "With RELAFJAX_COORDINATOR, set RELAFJAX_HOSTS to their number and RELAFJAX_HOST from 0 up."
            )
        jax.distributed.initialize(
            address, int(count), int(index), cluster_detection_method="deactivate", coordinator_bind_address=address
        )
    elif address or _launched_on_several():
        jax.distributed.initialize()


def _launched_on_several() -> bool:
    tasks = (os.environ.get(name, "1") for name in ("SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE"))
    return any(count != "1" for count in tasks) or "," in os.environ.get("TPU_WORKER_HOSTNAMES", "")


def is_leader() -> bool:
    """Whether this is the one host that writes logs, scores and reports."""
    return jax.process_index() == 0


def leader_only(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Makes each call go through `on_leader`."""

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        return on_leader(functools.partial(function, *arguments, **keywords))

    return call


def on_leader(function: Callable[[], Result]) -> Result:
    """Runs `function` on the leader alone. Every host gets its result, which JSON must hold, or its message."""
    if jax.process_count() == 1:
        return function()
    outcome: dict[str, Any] = {}
    if is_leader():
        try:
            outcome["result"] = function()
        except (UserError, OSError) as error:
            outcome["error"] = str(error)
    message = np.frombuffer(json.dumps(outcome).encode(), np.uint8)
    length = int(multihost_utils.broadcast_one_to_all(np.int32(message.size)))
    received = multihost_utils.broadcast_one_to_all(np.resize(message, length))
    outcome = json.loads(np.asarray(received, np.uint8).tobytes())
    if "error" in outcome:
        raise UserError(outcome["error"])
    return outcome["result"]
