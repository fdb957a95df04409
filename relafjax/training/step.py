"""The training state, and the one compiled step that advances it."""

import dataclasses
import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from clu import metrics
from flax import struct, traverse_util

from relafjax.data.augment import Augmentation, normalise
from relafjax.models import registry
from relafjax.models.registry import FROZEN, Variables
from relafjax.ops import Form
from relafjax.ops.hoist import Hoisted
from relafjax.training.mesh import Layout

Batch = dict[str, jax.Array]
Prepared = list[jax.Array]


class State(struct.PyTreeNode):
    step: jax.Array
    params: Any
    others: Variables  # such as batch statistics, which have no gradient
    optimizer: optax.OptState

    @property
    def variables(self) -> Variables:
        return {"params": self.params, **self.others}


Totals = metrics.Collection.create(
    loss=metrics.Average.from_output("loss"), accuracy=metrics.Average.from_output("correct")
)


@dataclasses.dataclass(frozen=True)
class Trainer:
    """The pure functions of training. All randomness comes from `seed`, the step and each example's index."""

    model: nn.Module
    size: int
    optimizer: optax.GradientTransformation
    augment: Augmentation
    layout: Layout
    seed: int
    form: Form = dataclasses.field(default_factory=Form)

    @functools.cached_property
    def variable_shapes(self) -> Variables:
        return registry.shapes(self.model, self.size)

    @functools.cached_property
    def state_shapes(self) -> State:
        return jax.eval_shape(self._state, self.variable_shapes)

    def initial_variables(self, pretrained: Variables) -> Variables:
        """On the host. Only those that `pretrained` lacks are drawn."""
        given = traverse_util.flatten_dict(pretrained)

        def missing() -> Variables:
            drawn = traverse_util.flatten_dict(registry.random_variables(self.model, self.size, self._key(0)))
            return traverse_util.unflatten_dict({path: array for path, array in drawn.items() if path not in given})

        return traverse_util.unflatten_dict(traverse_util.flatten_dict(jax.device_get(jax.jit(missing)())) | given)

    def initial_state(self, variables: Variables) -> State:
        return jax.jit(self._state, out_shardings=self.layout.shardings(self.state_shapes))(changing(variables))

    def prepare(self, frozen: Variables) -> Prepared:
        """The frozen weights, as the step uses them: cast to the compute type, and joined where they share an input."""
        shardings = self.layout.shardings(self.prepared_shapes)
        return jax.jit(self._network.prepare, out_shardings=shardings)(self.layout.place(frozen))

    @functools.cached_property
    def prepared_shapes(self) -> Prepared:
        return jax.eval_shape(self._network.prepare, unchanging(self.variable_shapes))

    @functools.cached_property
    def step(self) -> jax.stages.Wrapped:
        """`(prepared, state, totals, batch)` to the next state and totals, in the old state's memory."""
        prepared, state = self.layout.shardings((self.prepared_shapes, self.state_shapes))
        return jax.jit(
            self._step,
            in_shardings=(prepared, state, self.layout.replicated, self.layout.by_row),
            out_shardings=(state, self.layout.replicated),
            donate_argnums=1,
            compiler_options=dict(self.form.compiler_options),
        )

    @functools.cached_property
    def _network(self) -> Hoisted:
        def network(frozen: Variables, variables: Variables, images: jax.Array, key: jax.Array) -> Any:
            return registry.training_logits(self.model, variables | frozen, images, key)

        shapes, rows = self.variable_shapes, self.layout.batching.size // self.layout.accumulate
        images = jax.ShapeDtypeStruct((rows, self.size, self.size, 3), jnp.float32)
        with self.form.on(self.layout.mesh).in_use():
            return Hoisted(network, unchanging(shapes), changing(shapes), images, jax.eval_shape(self._key, 0))

    def _step(self, prepared: Prepared, state: State, totals: Any, batch: Batch) -> tuple[State, Any]:
        images = jax.vmap(self.augment.example, in_axes=(None, 0))(self._key(1), batch)
        model_key = jax.random.fold_in(self._key(2), state.step)
        batch = {"image": normalise(images), "label": batch["label"]}

        gradients = self._gradients if self.layout.accumulate == 1 else self._accumulated_gradients
        grads, (others, totals) = gradients(prepared, state.params, state.others, totals, batch, model_key)
        updates, optimizer = self.optimizer.update(grads, state.optimizer, state.params)
        return State(state.step + 1, optax.apply_updates(state.params, updates), others, optimizer), totals

    def _gradients(
        self, prepared: Prepared, params: Any, others: Any, totals: Any, batch: Batch, key: jax.Array
    ) -> tuple[Any, Any]:
        def loss(params: Any) -> tuple[jax.Array, Any]:
            # Sharded weights are gathered whole, so that the maps stay split by row alone.
            weights = jax.lax.with_sharding_constraint((prepared, {"params": params, **others}), self.layout.replicated)
            images = jax.lax.with_sharding_constraint(batch["image"], self.layout.by_row)
            logits, updated = self._network(*weights, images, key)
            losses = optax.sigmoid_binary_cross_entropy(logits, batch["label"])
            correct = ((logits >= 0) == batch["label"]).astype(jnp.float32)
            seen = Totals.single_from_model_output(loss=losses, correct=correct)
            return losses.mean(), (others | updated, totals.merge(seen))

        return jax.grad(loss, has_aux=True)(params)

    def _accumulated_gradients(
        self, prepared: Prepared, params: Any, others: Any, totals: Any, batch: Batch, key: jax.Array
    ) -> tuple[Any, Any]:
        count = self.layout.accumulate

        def add_part(carry: Any, part: tuple[Batch, jax.Array]) -> tuple[Any, None]:
            total, (others, totals) = carry
            grads, carried = self._gradients(prepared, params, others, totals, *part)
            return (optax.tree.add_scale(total, 1 / count, grads), carried), None

        def deal(x: jax.Array) -> jax.Array:
            """Real and fake pairs go to the parts in turn, so that each part is balanced and spans every device."""
            return x.reshape(-1, count, 2, *x.shape[1:]).swapaxes(0, 1).reshape(count, -1, *x.shape[1:])

        parts = jax.tree.map(deal, batch), jax.random.split(key, count)
        return jax.lax.scan(add_part, (optax.tree.zeros_like(params), (others, totals)), parts)[0]

    def _state(self, variables: Variables) -> State:
        others = changing(variables)
        params = others.pop("params")
        return State(jnp.zeros((), jnp.int32), params, others, self.optimizer.init(params))

    def _key(self, purpose: int) -> jax.Array:
        return jax.random.fold_in(jax.random.key(self.seed), purpose)


def changing(variables: Variables) -> Variables:
    return {name: collection for name, collection in variables.items() if name != FROZEN}


def unchanging(variables: Variables) -> Variables:
    return {name: collection for name, collection in variables.items() if name == FROZEN}


@jax.jit
def all_finite(tree: Any) -> jax.Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()
