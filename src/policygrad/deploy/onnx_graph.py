"""Turns a JAX function into an ONNX graph, so that no network is written a second time."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from typing import Any

import jax
import jax.export
import numpy as np
import onnx
from onnx import helper, numpy_helper

from policygrad.deploy.onnx_rules import RULES
from policygrad.errors import UsageError

_OPSET, _IR_VERSION = 18, 8  # what onnxruntime has read since 1.14
_BATCH = "batch"


def to_onnx(
    function: Callable[[dict[str, Any]], Sequence[Any]],
    inputs: Mapping[str, tuple[str, tuple[int, ...]]],
    outputs: Mapping[str, tuple[str, tuple[int, ...]]],
) -> onnx.ModelProto:
    """The function takes one example, and the graph any number. Ports are (dtype, shape)."""
    (batch,) = jax.export.symbolic_shape(_BATCH)
    examples = [jax.ShapeDtypeStruct((batch, *shape), dtype) for dtype, shape in inputs.values()]
    batched = jax.vmap(lambda *arrays: function(dict(zip(inputs, arrays, strict=True))))
    with jax.disable_jit():  # which unrolls scans
        traced = jax.make_jaxpr(batched)(*examples)
    graph = Graph(next(iter(inputs)))
    for value, name in zip(graph.inline(traced, list(inputs)), outputs, strict=True):
        graph.nodes.append(helper.make_node("Identity", [graph.name(value)], [name]))

    def described(ports: Mapping[str, tuple[str, tuple[int, ...]]]) -> list[Any]:
        return [
            helper.make_tensor_value_info(name, _code(dtype), [_BATCH, *shape])
            for name, (dtype, shape) in ports.items()
        ]

    return helper.make_model(
        helper.make_graph(
            graph.nodes, "policy", described(inputs), described(outputs), graph.constants
        ),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="policygrad",
        producer_version=version("policygrad"),
    )


class Graph:
    """A value is the name of a node's output, or an array if it does not depend on the inputs."""

    def __init__(self, first_input: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._numbers = itertools.count()
        self._batch = self.op("Shape", first_input, end=1)

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        output = f"{kind}_{next(self._numbers)}"
        names = list(map(self.name, inputs))
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def name(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        name = f"constant_{next(self._numbers)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def cast(self, value: Any, dtype: Any) -> str:
        return self.op("Cast", value, to=_code(dtype))

    def ints(self, sizes: Sequence[Any]) -> Any:
        """A list of sizes, any of which may be the batch's."""
        if not any(map(jax.export.is_symbolic_dim, sizes)):
            return np.array(sizes, np.int64)
        if any(jax.export.is_symbolic_dim(size) and str(size) != _BATCH for size in sizes):
            raise NotImplementedError
        parts = [self._batch if str(size) == _BATCH else self.ints([size]) for size in sizes]
        return self.op("Concat", *parts, axis=0)

    def inline(self, closed: Any, arguments: Sequence[Any]) -> list[Any]:
        jaxpr = closed.jaxpr
        values = dict(zip(jaxpr.invars, arguments, strict=True))
        values |= zip(jaxpr.constvars, closed.consts, strict=True)

        def read(variable: Any) -> Any:
            is_literal: bool = hasattr(variable, "val")
            return np.asarray(variable.val, variable.aval.dtype) if is_literal else values[variable]

        for equation in _needed(jaxpr):
            results = self._apply(equation, list(map(read, equation.invars)))
            values |= zip(equation.outvars, results, strict=True)
        return list(map(read, jaxpr.outvars))

    def _apply(self, equation: Any, arguments: list[Any]) -> list[Any]:
        primitive, params = equation.primitive, equation.params
        if primitive.name in ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call"):
            return self.inline(params.get("jaxpr") or params["call_jaxpr"], arguments)
        shapes = [size for variable in equation.outvars for size in variable.aval.shape]
        try:
            if any(isinstance(each, str) for each in arguments) or _BATCH in map(str, shapes):
                results = RULES[primitive.name](self, equation, *arguments)
            else:
                results = primitive.bind(*arguments, **params)
        except (KeyError, NotImplementedError):
            raise UsageError(
                f"The network uses the JAX operation {primitive.name} in a way that export cannot "
                "put into ONNX. Write that step with other operations."
            ) from None
        return list(results) if primitive.multiple_results else [results]


def _needed(jaxpr: Any) -> list[Any]:
    """The equations that lead to an output."""
    wanted, kept = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if not wanted.isdisjoint(map(id, equation.outvars)):
            kept.append(equation)
            wanted.update(map(id, equation.invars))
    return kept[::-1]


def _code(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
