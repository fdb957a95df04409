"""The training state, and the one compiled step that advances it."""

import dataclasses
import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from clu import metrics
from flax import struct

from relafjax.data.augment import Augmentation, normalise
from relafjax.models import registry
from relafjax.training.mesh import Layout

Batch = dict[str, jax.Array]


class State(struct.PyTreeNode):
    step: jax.Array
    params: Any
    others: registry.Variables  # batch statistics and frozen weights: no gradient and no optimiser state
    optimizer: optax.OptState

    @property
    def variables(self) -> registry.Variables:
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

    @functools.cached_property
    def state_shapes(self) -> State:
        return jax.eval_shape(self._initial, {})

    def initial_state(self, pretrained: registry.Variables) -> State:
        return jax.jit(self._initial, out_shardings=self.layout.shardings(self.state_shapes))(pretrained)

    def compile(self, shapes: State) -> jax.stages.Wrapped:
        """`step` over the mesh, reusing the old state's memory."""
        state, replicated = self.layout.shardings(shapes), self.layout.replicated
        return jax.jit(
            self.step,
            in_shardings=(state, replicated, self.layout.by_row),
            out_shardings=(state, replicated),
            donate_argnums=0,
        )

    def step(self, state: State, totals: Any, batch: Batch) -> tuple[State, Any]:
        images = jax.vmap(self.augment.example, in_axes=(None, 0))(self._key(1), batch)
        model_key = jax.random.fold_in(self._key(2), state.step)
        batch = {"image": normalise(images), "label": batch["label"]}

        gradients = self._gradients if self.layout.accumulate == 1 else self._accumulated_gradients
        grads, (others, totals) = gradients(state.params, state.others, totals, batch, model_key)
        updates, optimizer = self.optimizer.update(grads, state.optimizer, state.params)
        return State(state.step + 1, optax.apply_updates(state.params, updates), others, optimizer), totals

    def _gradients(self, params: Any, others: Any, totals: Any, batch: Batch, key: jax.Array) -> tuple[Any, Any]:
        def loss(params: Any) -> tuple[jax.Array, Any]:
            # Sharded weights are gathered whole, so that the maps stay split by row alone.
            variables = jax.lax.with_sharding_constraint({"params": params, **others}, self.layout.replicated)
            images = jax.lax.with_sharding_constraint(batch["image"], self.layout.by_row)
            logits, updated = registry.training_logits(self.model, variables, images, key)
            losses = optax.sigmoid_binary_cross_entropy(logits, batch["label"])
            correct = ((logits >= 0) == batch["label"]).astype(jnp.float32)
            seen = Totals.single_from_model_output(loss=losses, correct=correct)
            return losses.mean(), (others | updated, totals.merge(seen))

        return jax.grad(loss, has_aux=True)(params)

    def _accumulated_gradients(
        self, params: Any, others: Any, totals: Any, batch: Batch, key: jax.Array
    ) -> tuple[Any, Any]:
        count = self.layout.accumulate

        def add_part(carry: Any, part: tuple[Batch, jax.Array]) -> tuple[Any, None]:
            total, (others, totals) = carry
            grads, carried = self._gradients(params, others, totals, *part)
            return (optax.tree.add_scale(total, 1 / count, grads), carried), None

        def deal(x: jax.Array) -> jax.Array:
            """Real and fake pairs go to the parts in turn, so that each part is balanced and spans every device."""
            return x.reshape(-1, count, 2, *x.shape[1:]).swapaxes(0, 1).reshape(count, -1, *x.shape[1:])

        parts = jax.tree.map(deal, batch), jax.random.split(key, count)
        return jax.lax.scan(add_part, (optax.tree.zeros_like(params), (others, totals)), parts)[0]

    def _initial(self, pretrained: registry.Variables) -> State:
        others = registry.overlay(registry.random_variables(self.model, self.size, self._key(0)), pretrained)
        params = others.pop("params")
        return State(jnp.zeros((), jnp.int32), params, others, self.optimizer.init(params))

    def _key(self, purpose: int) -> jax.Array:
        return jax.random.fold_in(jax.random.key(self.seed), purpose)


@jax.jit
def all_finite(tree: Any) -> jax.Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()
