"""Which of a model's weights are trained."""

import fnmatch
from collections.abc import Sequence

from flax import traverse_util

from relafjax.errors import UserError
from relafjax.models.contract import FROZEN, Variables

WEIGHTS = ("params", FROZEN)


class Tuning:
    """Divides variables into those that training changes and those that it does not.

    Args:
        patterns: Shell patterns for names such as `block0/mlp_norm/scale`. With none, the model's `params` are trained.
    """

    def __init__(self, shapes: Variables, patterns: Sequence[str] = ()) -> None:
        weights = [path for path in traverse_util.flatten_dict(shapes) if path[0] in WEIGHTS]
        trained = [] if patterns else [path for path in weights if path[0] == "params"]
        for pattern in patterns:
            matched = [path for path in weights if fnmatch.fnmatchcase("/".join(path[1:]), pattern)]
            if not matched:
                examples = ", ".join("/".join(path[1:]) for path in weights[:: max(1, len(weights) // 4)])
                raise UserError(
                    f"train.tune has '{pattern}', which matches no weight. Their names are like {examples}."
                )
            trained += matched
        # In training, all of these are `params`, whichever collection the model keeps them in.
        self._homes = {("params", *path[1:]): path for path in trained}
        if len(self._homes) < len(set(trained)):
            raise UserError(f"train.tune matches a name that is in both params and {FROZEN}. Rename one of them.")

    def divide(self, variables: Variables) -> tuple[Variables, Variables]:
        """The trained weights with any statistics, and the fixed weights."""
        rest = traverse_util.flatten_dict(variables)
        changing = {path: rest.pop(home) for path, home in self._homes.items()}
        changing |= {path: rest.pop(path) for path in list(rest) if path[0] not in WEIGHTS}
        return {"params": {}} | traverse_util.unflatten_dict(changing), traverse_util.unflatten_dict(rest)

    def join(self, changing: Variables, fixed: Variables) -> Variables:
        at_home = {self._homes.get(path, path): value for path, value in traverse_util.flatten_dict(changing).items()}
        return traverse_util.unflatten_dict(traverse_util.flatten_dict(fixed) | at_home)
