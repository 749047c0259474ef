"""Counts a function's floating-point operations."""

import math
from typing import Any

import jax
import jax.extend
from jax.interpreters import partial_eval


def flops_in(program: jax.extend.core.ClosedJaxpr) -> float:
    """Counted from its live part, as XLA's own estimate leaves out its fused library calls."""

    def in_jaxpr(jaxpr: Any) -> float:
        total = 0.0
        for equation in jaxpr.eqns:
            params, name = equation.params, equation.primitive.name
            if name in ("dot_general", "conv_general_dilated"):
                (lhs, rhs), size = (
                    (v.aval.shape for v in equation.invars),
                    equation.outvars[0].aval.size,
                )
                if name == "dot_general":
                    total += 2 * size * math.prod(lhs[d] for d in params["dimension_numbers"][0][0])
                else:
                    # A transposed convolution's inserted zeros and padding are no useful work.
                    numbers = params["dimension_numbers"]
                    channels, inputs = rhs[numbers.rhs_spec[0]], lhs[numbers.lhs_spec[1]]
                    positions = min(size / channels, math.prod(lhs) / inputs)
                    total += 2 * positions * math.prod(rhs)
            inner = sum(map(in_jaxpr, jax.extend.core.jaxprs_in_params(params)))
            total += inner * params.get("length", 1)
        return total

    whole = program.jaxpr
    return in_jaxpr(partial_eval.dce_jaxpr(whole, [True] * len(whole.outvars))[0])
