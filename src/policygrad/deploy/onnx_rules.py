"""How each of JAX's primitives is said in ONNX. A rule takes the graph, an equation, and inputs."""

import functools
import string
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

RULES: dict[str, Any] = {
    "ne": lambda g, e, *xs: _widely(g, e, lambda *xs: g.op("Not", g.op("Equal", *xs)), *xs),
    "rsqrt": lambda g, e, x: g.op("Reciprocal", g.op("Sqrt", x)),
    "square": lambda g, e, x: g.op("Mul", x, x),
    "integer_pow": lambda g, e, x: g.op("Pow", x, _number(e, e.params["y"])),
    "log1p": lambda g, e, x: g.op("Log", g.op("Add", x, _number(e, 1))),
    "expm1": lambda g, e, x: g.op("Sub", g.op("Exp", x), _number(e, 1)),
    "erfc": lambda g, e, x: g.op("Sub", _number(e, 1), g.op("Erf", x)),
    "is_finite": lambda g, e, x: g.op("Not", g.op("Or", g.op("IsNaN", x), g.op("IsInf", x))),
    "clamp": lambda g, e, low, x, high: g.op("Min", g.op("Max", x, low), high),
    "transpose": lambda g, e, x: g.op("Transpose", x, perm=list(e.params["permutation"])),
    "concatenate": lambda g, e, *xs: g.op("Concat", *xs, axis=e.params["dimension"]),
    "argmax": lambda g, e, x: _position(g, e, "ArgMax", x),
    "argmin": lambda g, e, x: _position(g, e, "ArgMin", x),
    "cumsum": lambda g, e, x: g.op(
        "CumSum", x, np.int64(e.params["axis"]), reverse=int(e.params["reverse"])
    ),
}

_SAME = {
    name: name.title()
    for name in "abs add ceil cos erf exp floor log max min mul neg pow sign sin sqrt sub tan tanh "  # noqa: SIM905
    "and or not xor atan asin acos sinh cosh asinh acosh atanh div".split()
} | {
    "logistic": "Sigmoid",
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
    "copy": "Identity",
    "stop_gradient": "Identity",
}
_REDUCTIONS = {"sum": "Sum", "max": "Max", "min": "Min", "prod": "Prod", "or": "Max", "and": "Min"}


def _rule(*names: str) -> Callable[[Callable[..., Any]], None]:
    return lambda function: RULES.update(dict.fromkeys(names, function))


def _result(equation: Any) -> Any:
    return equation.outvars[0].aval


def _number(equation: Any, value: float) -> Any:
    return np.array(value, _result(equation).dtype)


def _require(condition: object) -> None:
    if not condition:
        raise NotImplementedError


def _widely(graph: Any, equation: Any, compute: Callable[..., str], *inputs: Any) -> Any:
    """onnxruntime has few kernels for flags and small integers, so those go through int64."""
    dtype = equation.invars[-1].aval.dtype
    if dtype.name in ("float32", "float64", "int32", "int64"):
        return compute(*inputs)
    wide = np.float32 if dtype.kind == "f" else np.int64
    return graph.cast(compute(*(graph.cast(x, wide) for x in inputs)), _result(equation).dtype)


@_rule(*_SAME)
def _elementwise(graph: Any, equation: Any, *inputs: Any) -> Any:
    compute = functools.partial(graph.op, _SAME[equation.primitive.name])
    if equation.primitive.name in ("and", "or", "not", "xor"):
        _require(_result(equation).dtype == bool)
        return compute(*inputs)
    return _widely(graph, equation, compute, *inputs)


@_rule("convert_element_type")
def _convert(graph: Any, equation: Any, array: Any) -> Any:
    dtype = _result(equation).dtype
    # onnxruntime computes in float32 where it is asked for 16 bits.
    _require(dtype.kind in "biu" or dtype.name in ("float32", "float64"))
    return graph.cast(array, dtype)


@_rule("round")
def _round(graph: Any, equation: Any, array: Any) -> Any:
    if equation.params["rounding_method"] == jax.lax.RoundingMethod.TO_NEAREST_EVEN:
        return graph.op("Round", array)
    size = graph.op("Floor", graph.op("Add", graph.op("Abs", array), _number(equation, 0.5)))
    return graph.op("Mul", graph.op("Sign", array), size)


def _position(graph: Any, equation: Any, kind: str, array: Any) -> Any:
    found = graph.op(kind, array, axis=equation.params["axes"][0], keepdims=0)
    return graph.cast(found, _result(equation).dtype)


@_rule("select_n")
def _select(graph: Any, equation: Any, flags: Any, *cases: Any) -> Any:
    _require(equation.invars[0].aval.dtype == bool)
    return _widely(graph, equation, functools.partial(graph.op, "Where", flags), *cases[::-1])


@_rule(*(f"reduce_{name}" for name in _REDUCTIONS))
def _reduce(graph: Any, equation: Any, array: Any) -> Any:
    kind = f"Reduce{_REDUCTIONS[equation.primitive.name.removeprefix('reduce_')]}"
    axes = graph.ints(equation.params["axes"])
    return _widely(
        graph,
        equation,
        lambda x: graph.op(kind, x, axes, keepdims=0, noop_with_empty_axes=1),
        array,
    )


@_rule("reshape", "squeeze")
def _reshape(graph: Any, equation: Any, array: Any) -> Any:
    if equation.primitive.name == "reshape" and equation.params["dimensions"]:
        array = graph.op("Transpose", array, perm=list(equation.params["dimensions"]))
    return graph.op("Reshape", array, graph.ints(_result(equation).shape), allowzero=1)


@_rule("broadcast_in_dim")
def _broadcast(graph: Any, equation: Any, array: Any) -> Any:
    shape, places = _result(equation).shape, equation.params["broadcast_dimensions"]
    sizes = dict(zip(places, equation.invars[0].aval.shape, strict=True))
    spread = tuple(sizes.get(axis, 1) for axis in range(len(shape)))
    array = graph.op("Reshape", array, graph.ints(spread), allowzero=1)
    return array if spread == shape else graph.op("Expand", array, graph.ints(shape))


def _slice(graph: Any, array: Any, axes: Any, starts: Any, ends: Any, steps: Any = None) -> Any:
    numbers = starts, ends, axes, steps or [1] * len(axes)
    return graph.op("Slice", array, *map(graph.ints, numbers))


@_rule("slice")
def _sliced(graph: Any, equation: Any, array: Any) -> Any:
    starts, ends, steps = map(equation.params.get, ("start_indices", "limit_indices", "strides"))
    return _slice(graph, array, range(len(starts)), starts, ends, steps)


@_rule("dynamic_slice")
def _window(graph: Any, equation: Any, array: Any, *places: Any) -> Any:
    _require(not any(isinstance(place, str) for place in places))
    sizes, shape = equation.params["slice_sizes"], equation.invars[0].aval.shape
    starts = [
        0 if size == whole else int(np.clip(place, 0, whole - size))
        for place, size, whole in zip(places, sizes, shape, strict=True)
    ]
    ends = [start + size for start, size in zip(starts, sizes, strict=True)]
    return _slice(graph, array, range(len(starts)), starts, ends)


@_rule("split")
def _split(graph: Any, equation: Any, array: Any) -> Any:
    ends, axis = np.cumsum([0, *equation.params["sizes"]]).tolist(), equation.params["axis"]
    return [
        _slice(graph, array, [axis], ends[i : i + 1], ends[i + 1 : i + 2])
        for i in range(len(ends) - 1)
    ]


@_rule("rev")
def _reverse(graph: Any, equation: Any, array: Any) -> Any:
    axes = equation.params["dimensions"]
    return _slice(graph, array, axes, *([number] * len(axes) for number in (-1, -(2**62), -1)))


@_rule("stack")
def _stack(graph: Any, equation: Any, *arrays: Any) -> Any:
    axis = equation.params["axis"]
    parts = [graph.op("Unsqueeze", array, graph.ints([axis])) for array in arrays]
    return graph.op("Concat", *parts, axis=axis)


@_rule("unstack")
def _unstack(graph: Any, equation: Any, array: Any) -> Any:
    places = np.arange(len(equation.outvars))
    return [graph.op("Gather", array, place, axis=equation.params["axis"]) for place in places]


@_rule("pad")
def _pad(graph: Any, equation: Any, array: Any, filler: Any) -> Any:
    before, after, between = zip(*equation.params["padding_config"], strict=True)
    _require(not any(between))
    return graph.op("Pad", array, graph.ints(before + after), filler)


@_rule("dot_general")
def _product(graph: Any, equation: Any, left: Any, right: Any) -> Any:
    (left_summed, right_summed), (left_batch, right_batch) = equation.params["dimension_numbers"]
    left_rank, right_rank = (variable.aval.ndim for variable in equation.invars)
    left, right = (
        value
        if variable.aval.dtype == _result(equation).dtype
        else graph.cast(value, _result(equation).dtype)
        for value, variable in zip((left, right), equation.invars, strict=True)
    )
    is_plain = (tuple(left_summed), tuple(right_summed), right_rank) == ((left_rank - 1,), (0,), 2)
    if is_plain and not left_batch:
        return graph.op("MatMul", left, right)
    ours, theirs = string.ascii_lowercase[:left_rank], list(string.ascii_lowercase[-right_rank:])
    for place, other in zip(
        [*left_summed, *left_batch], [*right_summed, *right_batch], strict=True
    ):
        theirs[other] = ours[place]
    result = [ours[place] for place in left_batch]
    result += [letter for letter in [*ours, *theirs] if (letter in ours) != (letter in theirs)]
    formula = f"{ours},{''.join(theirs[:right_rank])}->{''.join(result)}"
    return graph.op("Einsum", left, right, equation=formula)


@_rule("conv_general_dilated")
def _convolve(graph: Any, equation: Any, maps: Any, filters: Any) -> Any:
    params = equation.params
    _require(set(params["lhs_dilation"]) == {1} and params["batch_group_count"] == 1)
    maps_order, filters_order, result_order = params["dimension_numbers"]
    result = graph.op(
        "Conv",
        graph.op("Transpose", maps, perm=maps_order),
        graph.op("Transpose", filters, perm=filters_order),
        strides=params["window_strides"],
        dilations=params["rhs_dilation"],
        pads=np.transpose(params["padding"]).ravel().tolist(),
        group=params["feature_group_count"],
    )
    return graph.op("Transpose", result, perm=np.argsort(result_order).tolist())


@_rule("reduce_window_max", "reduce_window_sum")
def _pool(graph: Any, equation: Any, array: Any) -> Any:
    """One axis at a time, as the largest or the sum of shifted slices."""
    params, is_max = equation.params, equation.primitive.name.endswith("max")
    _require({*params["base_dilation"], *params["window_dilation"]} == {1})
    pads = graph.ints(np.transpose(params["padding"]).ravel().tolist())
    array = graph.op("Pad", array, pads, _number(equation, -np.inf if is_max else 0))
    windows = zip(params["window_dimensions"], params["window_strides"], strict=True)
    for axis, (size, stride) in enumerate(windows):
        if (size, stride) != (1, 1):
            reach = (_result(equation).shape[axis] - 1) * stride + 1
            parts = [_slice(graph, array, [axis], [i], [i + reach], [stride]) for i in range(size)]
            array = graph.op("Max" if is_max else "Sum", *parts)
    return array


@_rule("gather")
def _gather(graph: Any, equation: Any, array: Any, indices: Any) -> Any:
    if isinstance(indices, str):
        return _look_up(graph, equation, array, indices)
    # With fixed indices, let JAX say which cell of one example goes where.
    shape, result = equation.invars[0].aval.shape, _result(equation).shape
    (axis,), (new_axis,) = (
        np.flatnonzero(list(map(jax.export.is_symbolic_dim, sizes))).tolist()
        for sizes in (shape, result)
    )
    one = [1 if place == axis else size for place, size in enumerate(shape)]
    sizes = [1 if place == axis else n for place, n in enumerate(equation.params["slice_sizes"])]
    cells = np.arange(np.prod(one)).reshape(one)
    params = equation.params | {"slice_sizes": tuple(sizes), "fill_value": -1}
    sources = np.squeeze(equation.primitive.bind(cells, indices, **params), new_axis)
    _require((sources >= 0).all())
    others = [place for place in range(len(shape)) if place != axis]
    flat = graph.op("Flatten", graph.op("Transpose", array, perm=[axis, *others]))
    order = np.insert(np.arange(1, len(result)), new_axis, 0).tolist()
    return graph.op("Transpose", graph.op("Gather", flat, sources, axis=1), perm=order)


def _look_up(graph: Any, equation: Any, table: Any, indices: str) -> Any:
    """Rows of a table, as in an embedding."""
    numbers, shape = equation.params["dimension_numbers"], equation.invars[0].aval.shape
    rank, started = _result(equation).ndim, tuple(numbers.start_index_map)
    _require(
        started == tuple(range(len(started)))
        and tuple(equation.params["slice_sizes"]) == (1, *shape[1:])
        and tuple(numbers.offset_dims) == tuple(range(rank - len(numbers.offset_dims), rank))
        and not numbers.operand_batching_dims
    )
    indices = graph.cast(_slice(graph, indices, [-1], [0], [1]), np.int64)  # the rest is whole
    rows, result = graph.op("Clip", indices, np.int64(0), np.int64(shape[0] - 1)), _result(equation)
    found = graph.op("Gather", table, rows)
    if equation.params["mode"] == jax.lax.GatherScatterMode.FILL_OR_DROP:
        inside = graph.op("Equal", rows, indices)
        if len(shape) > 1:
            inside = graph.op("Unsqueeze", inside, graph.ints(range(1 - len(shape), 0)))
        found = graph.op("Where", inside, found, _number(equation, equation.params["fill_value"]))
    return graph.op("Reshape", found, graph.ints(result.shape))
