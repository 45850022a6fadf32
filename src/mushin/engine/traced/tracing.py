"""Tracing a task once, for all the cells that differ only in traced values."""

import random
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from mushin.engine.fingerprint.reach import Reach
from mushin.engine.traced.diagnosis import TraceError, explain
from mushin.engine.traced.inputs import Input
from mushin.engine.traced.outputs import Template

Call = Callable[[dict[str, Any]], Any]
"""Calls the task of one group, given the traced parameters' tracers."""


@dataclass(frozen=True)
class Trace:
    """A task as JAX's operations.

    Attributes:
        jaxpr: The operations.
        constants: The arrays that they read, such as the data set. They are passed to the
            program, because XLA takes far longer to compile one that contains them.
        outputs: The shape and type of each array that the task returns.
        template: Where those go in its result.
    """

    jaxpr: Any
    constants: Sequence[Any]
    outputs: Sequence[Any]
    template: Template

    def evaluate(self, constants: Sequence[Any], inputs: Sequence[Any]) -> list[Any]:
        """The outputs of one cell."""
        return list(jax.core.eval_jaxpr(self.jaxpr, constants, *inputs))


def trace_task(call: Call, inputs: Sequence[Input], *, may_vary: bool) -> Trace:
    """Trace `call`; and once more, to compare, if it may give something else each time.

    Raises:
        TraceError: If it cannot be traced, or would give wrong results if it were.
    """
    before = _global_random_state()
    trace = _trace(call, inputs)
    may_vary = may_vary or _global_random_state() != before
    if may_vary and _content(_trace(call, inputs)) != _content(trace):
        raise TraceError(
            "The task uses numpy's or Python's random numbers, or the clock, and gives something "
            "else each time. Under jit= that happens once, and all seeds would get the same "
            "numbers. Draw from jax.random instead, and leave timings out of the result."
        )
    for text in trace.template.texts:
        if re.search(r"Trace[dr]\w*[<(]", text):
            raise TraceError(
                f"The task returns a traced value inside the text {text!r}. Return it as a number."
            )
    return trace


def _trace(call: Call, inputs: Sequence[Input]) -> Trace:
    templates = []

    def traced(*values: Any) -> list[Any]:
        tracers = {each.parameter.name: v for each, v in zip(inputs, values, strict=True)}
        try:
            returned = call(tracers)
        except Exception as error:
            if (explained := explain(error, tracers)) is None:
                raise
            raise explained from error
        templates.append(Template(returned))
        return templates[0].tracers

    closed = jax.make_jaxpr(traced)(*(each.abstract for each in inputs))
    [template] = templates
    template.tracers = []
    return Trace(closed.jaxpr, closed.consts, closed.out_avals, template)


def _global_random_state() -> object:
    state: Any = np.random.get_state()
    return random.getstate(), state[1].tobytes(), state[2:]


def _content(trace: Trace) -> str:
    operations = re.sub("0x[0-9a-f]+", "", str(trace.jaxpr))
    return Reach().digest([operations, list(trace.constants), trace.template])
