"""Runs bert-tf's lowered programs under JAX's runtime, after checking them against TensorFlow."""

import argparse
import math
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import jax.extend
import numpy as np

from benchmarks.gpu import turns
from benchmarks.gpu.exchange import Lowered, initial_values

# Relative to float32. bfloat16 keeps under three digits.
_TOLERANCES = {
    "float32": {"loss": 1e-3, "gradient_norm": 1e-3},
    "bfloat16": {"loss": 1e-2, "gradient_norm": 5e-2},
}


class Trainer:
    def __init__(self, lowered: Lowered) -> None:
        self._lowered = lowered
        texts = [_updating_in_place(lowered), *lowered.gradients]
        with ThreadPoolExecutor() as pool:
            self._update, *self._gradients = pool.map(_compile, texts)
        self._variables = jax.device_put(initial_values(lowered.variable_shapes))
        self._factors = jax.device_put(np.array(lowered.factors, np.float32))
        self._batches = [
            [jax.device_put(np.array(values, dtype)) for values, dtype in batch["arguments"]]
            for batch in lowered.batches
        ]

    def step(self, number: int) -> Any:
        """Starts an update. Its result holds the gradient norm and each loss term's sum."""
        lowered, variables = self._lowered, self._variables
        program = self._gradients[lowered.batches[number]["program"]]
        weights = [variables[name] for name in lowered.gradients_variables]
        totals = program.execute([*self._batches[number], *weights])
        state = [variables[name] for name in lowered.update_variables]
        row, *state = self._update.execute([*totals, self._factors, *state])
        variables.update(zip(lowered.update_variables, state, strict=True))
        return row

    def check(self) -> None:
        """The second update on the same batch shows whether the first changed the weights right."""
        for expected in self._lowered.expected:
            norm, *sums = np.asarray(self.step(0)).tolist()
            found = {"loss": np.dot(sums, self._lowered.loss_factors), "gradient_norm": norm}
            for name, tolerance in _TOLERANCES[self._lowered.precision].items():
                report = f"{name} {found[name]:.4f}, and {expected[name]:.4f} in TensorFlow"
                if not math.isclose(found[name], expected[name], rel_tol=tolerance):
                    sys.exit(f"The lowered step is wrong: {report}.")
                print(report, file=sys.stderr)

    def run_all(self) -> None:
        rows = [self.step(number) for number in range(len(self._batches))]
        if not np.isfinite(rows[-1]).all():
            sys.exit("The run has diverged.")


def _compile(text: str) -> Any:
    return jax.extend.backend.get_backend().compile_and_load(text, jax.devices()[:1])


def _updating_in_place(lowered: Lowered) -> str:
    """TensorFlow lets each variable's new value take its old one's memory. This says the same."""
    signature = re.findall(r"func\.func @main\(.*", lowered.update)[0]
    arguments = re.findall(r"%arg\d+: tensor<\w+>", signature)
    marked = signature
    for output, argument in enumerate(arguments[-len(lowered.update_variables) :], 1):
        marked = marked.replace(argument, f"{argument} {{tf.aliasing_output = {output} : i32}}")
    return lowered.update.replace(signature, marked)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", type=Path)
    lowered = Lowered.read(parser.parse_args().workload)
    trainer = Trainer(lowered)
    trainer.check()
    turns.serve(trainer.run_all, len(lowered.batches))


if __name__ == "__main__":
    main()
