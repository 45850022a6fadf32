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
    _check_ignored(call, inputs, trace)
    _check_powers(inputs, trace)
    return trace


def _check_ignored(call: Call, inputs: Sequence[Input], trace: Trace) -> None:
    """A parameter that no operation reads must make no difference as a Python number either."""
    jaxpr = trace.jaxpr
    read = {id(each) for equation in jaxpr.eqns for each in equation.invars}
    read |= set(map(id, jaxpr.outvars))
    ignored = {
        each.parameter.name: each.values
        for each, variable in zip(inputs, jaxpr.invars, strict=True)
        if id(variable) not in read
    }
    if not ignored:
        return
    content = _content(trace)

    def differs(at: int) -> bool:
        plain = {name: values[at].item() for name, values in ignored.items()}
        return _content(_trace(lambda given: call(given | plain), inputs)) != content

    if differs(0) or differs(-1):
        raise TraceError(
            f"Under jit=, the task uses {' or '.join(map(repr, ignored))} only outside JAX, as in "
            "a text or in isinstance, so all its values would give the same result. Use it in "
            "JAX's operations, such as jax.random.key, or take it out of jit=."
        )


def _check_powers(inputs: Sequence[Input], trace: Trace) -> None:
    """Python's `10 ** -3` is 0.001. JAX's, of traced integers, is 0."""
    pairs = zip(inputs, trace.jaxpr.invars, strict=True)
    harmless = {id(variable) for each, variable in pairs if each.values.min() >= 0}
    for equation in trace.jaxpr.eqns:
        # JAX spells such a power out, halving the exponent. Python's `>>` is another operation.
        if equation.primitive is not jax.lax.shift_right_logical_p:
            continue
        exponent = equation.invars[0]
        if exponent.aval.weak_type and id(exponent) not in harmless:
            raise TraceError(
                "Under jit=, the task raises an integer to a traced integer power, which JAX gets "
                "wrong if that is negative. Write the base as a float, as in 10.0 ** exponent."
            )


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
