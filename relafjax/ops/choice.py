"""Chooses the form of the ops for this machine, by a trial on the first use of a card, and remembers it."""

import contextlib
import dataclasses
import importlib.metadata
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from relafjax.ops import trial
from relafjax.ops.form import Form, Tile
from relafjax.system import downloads, hosts, runtime, storage

AMPERE = 8.0

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Choice:
    """A form, and why it was chosen.

    Attributes:
        card: The kind of card on which a trial chose it; empty if there was no trial.
        stamp: Names all that the trial depended on.
    """

    form: Form
    reason: str
    card: str = ""
    stamp: str = ""

    def __str__(self) -> str:
        fast = [name for name, *tiles in self.form.tiles if any(tiles)] + [
            "cudnn_attention"
        ] * self.form.cudnn_attention
        return f"{'the kernels ' + ', '.join(fast) if fast else 'the portable form'} ({self.reason})"

    def for_scoring(self, precision: str) -> Form:
        """Left to choose, a CPU that multiplies bfloat16 natively scores with products in that type."""
        return dataclasses.replace(self.form, bfloat16_products=precision == "auto" and runtime.has_native_bfloat16())

    def to_json(self) -> dict[str, Any]:
        form = {
            name: getattr(self.form, name) for name in ("tiles", "cudnn_attention", "compiler_options", "interpret")
        }
        return {**vars(self), "form": form}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Choice":
        tiles = tuple(
            (name, small and Tile(*small), large and Tile(*large)) for name, small, large in fields["form"]["tiles"]
        )
        options = tuple((name, value) for name, value in fields["form"]["compiler_options"])
        return cls(**{**fields, "form": Form(**{**fields["form"], "tiles": tiles, "compiler_options": options})})

    @classmethod
    def read(cls, path: Any) -> "Choice | None":
        """None if there is none that can be read, since a new trial then serves as well."""
        with contextlib.suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            return cls.from_json(storage.read_json(path))
        return None


def choose(kernels: str, dtype: str, earlier: Choice | None = None) -> Choice:
    """For a config's `kernels`. A run passes its `earlier` choice, whose tiles are kept if the card is the same."""
    device = jax.local_devices()[0]
    if kernels == "portable":
        return Choice(Form(), "kernels=portable")
    if kernels == "interpreted":
        form = trial.untried(trial.ops_for(dtype, 9))
        return Choice(dataclasses.replace(form, interpret=True), "kernels=interpreted")
    if capability(device) < AMPERE:
        return Choice(Form(), "the kernels need an NVIDIA card, Ampere or newer")
    if len({other.device_kind for other in jax.devices()}) > 1:
        return Choice(Form(), "the cards are of several kinds")

    card, stamp = device.device_kind, _stamp(device, dtype)
    if earlier and earlier.stamp == stamp:
        return earlier
    if earlier and earlier.card == card:  # Another JAX compiles other code, which must prove itself again.
        kept = {name: ([small], [large]) for name, small, large in earlier.form.tiles}
        return _try(device, dtype, {**trial.CANDIDATES, **kept})
    path = downloads.cache_dir() / "kernels" / f"{stamp}.json"
    if remembered := Choice.read(path):
        return remembered
    choice = _try(device, dtype, trial.CANDIDATES)
    if "RESOURCE_EXHAUSTED" not in choice.reason:  # That says nothing of the card.
        storage.write_json(path, choice.to_json())
    return choice


def agree(kernels: str, dtype: str, remember_in: Any = None) -> Choice:
    """The leader's choice, for every host. A run keeps it in a file of its own, to resume with."""

    def on_leader() -> dict[str, Any]:
        earlier = Choice.read(remember_in) if remember_in else None
        choice = choose(kernels, dtype, earlier)
        if remember_in and choice.card and choice != earlier:
            storage.write_json(remember_in, choice.to_json())
        return choice.to_json()

    return Choice.from_json(hosts.on_leader(on_leader))


def capability(device: jax.Device) -> float:
    """CUDA's compute capability; zero for any other device."""
    return float(device.compute_capability) if "cuda" in device.client.platform_version.lower() else 0.0


def _try(device: jax.Device, dtype: str, candidates: trial.Candidates) -> Choice:
    log.info("Trying the kernels on this %s. That is done only once.", device.device_kind)
    form, failures = trial.try_ops(trial.ops_for(dtype, capability(device)), dtype, candidates)
    form = dataclasses.replace(form, compiler_options=trial.known_options())
    reasons = [f"{name} failed its check, so it is portable: {why}" for name, why in failures.items()]
    for reason in reasons:
        log.warning("On this card, %s", reason)
    return Choice(form, "; ".join(reasons) or "checked on this card", device.device_kind, _stamp(device, dtype))


def _stamp(device: jax.Device, dtype: str) -> str:
    code = [downloads.sha256(path) for path in sorted(Path(__file__).parent.rglob("*.py"))]
    versions = jax.__version__, importlib.metadata.version("jaxlib"), device.client.platform_version
    return storage.digest([device.device_kind, versions, dtype, code])
