"""All that depends on the version of JAX's CPU compiler, XLA, each with its measured reason.

Nothing here changes more than rounding, and nothing is needed: where a release drops an option or
a private name, the public way takes over. docs/internals.md says how to check a new release.
"""

import copyreg
from functools import cache
from importlib import import_module
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

_IS_0_10 = jax.__version_info__ < (0, 11)  # the last for Python 3.11

_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,  # XLA otherwise leaves half of an AVX-512 unit idle
    "xla_backend_optimization_level": 1,  # higher levels compile for longer, and run no faster
    "xla_cpu_copy_insertion_use_region_analysis": True,  # fewer copies of a loop's state
}
_OPTIONS_AFTER_0_10: dict[str, Any] = {
    # XLA then writes small products inline, and makes a whole rollout one function: 0.7 µs for a
    # step of 4 copies, against 1.9. Large products still use every core.
    "xla_cpu_multi_thread_eigen": False,
    # The library gets no sums. It takes 300 µs to add up the rows of an 8192 × 4 array.
    "xla_cpu_experimental_ynn_fusion_type": (
        "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_INDIVIDUAL_CONVOLUTION"
    ),
    # Buffers are reused while they are still in the cache, for about 2%.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
_OPTIONS_WITHOUT_SPARE_CORE: dict[str, Any] = {
    "xla_cpu_multi_thread_eigen": False,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}
_FEW_OUTPUTS, _MANY_ROWS = 4, 64


def on_cpu() -> bool:
    """Whether what is traced now is for the CPU."""
    device = jax.config.jax_default_device  # type: ignore[attr-defined]
    return getattr(device, "platform", device or jax.default_backend()) == "cpu"


def options(*, spare_core: bool) -> dict[str, Any]:
    """The `compiler_options` for a program, which may have an idle core beside it."""
    wanted = _OPTIONS | ({} if _IS_0_10 else _OPTIONS_AFTER_0_10)
    wanted |= {} if spare_core else _OPTIONS_WITHOUT_SPARE_CORE
    return dict(_accepted(*wanted.items())) if on_cpu() else {}


@cache
def _accepted(*wanted: tuple[str, Any]) -> tuple[tuple[str, Any], ...]:
    """Those that this release takes. XLA has no list of them, so an empty program asks."""
    try:
        jax.jit(lambda: (), compiler_options=dict(wanted)).lower().compile()
    except jax.errors.JaxRuntimeError:
        return tuple(option for option in wanted if len(wanted) > 1 and _accepted(option))
    return wanted


def precision() -> str:
    """The name of the precision at which matrix products keep all of float32's digits.

    A GPU's default keeps three. A CPU's keeps them all, and asking for "highest" there makes JAX
    0.12's inline products ten times as slow.
    """
    return "default" if on_cpu() else "highest"


def product(inputs: Array, weight: Array) -> Array:
    """[rows, inputs] times [inputs, outputs], in full precision."""
    if _IS_0_10 and on_cpu() and len(inputs) >= min(weight.shape):
        return _product_for_0_10(inputs, weight)
    if not _IS_0_10 and on_cpu() and weight.shape[1] <= _FEW_OUTPUTS and len(inputs) >= _MANY_ROWS:
        # XLA's library for products pads so few columns, which costs 4% of a default update.
        return jnp.stack([inputs @ column for column in weight.T], axis=1)
    return jnp.matmul(inputs, weight, precision=precision())


@jax.custom_jvp
def _product_for_0_10(inputs: Array, weight: Array) -> Array:
    return inputs @ weight


def _by_weight(change: Array, _: Array, inputs: Array, weight: Array) -> Array:
    """inputs @ change, laid out so that JAX's transpose of it sums along adjacent numbers.

    A weight's gradient is a sum over rows, which JAX 0.10 is otherwise slow at.
    """
    kept: Any = jax.lax.optimization_barrier
    if weight.shape[0] <= weight.shape[1]:
        return jnp.einsum("in,io->no", kept(inputs.T), change)
    return jnp.transpose(kept(jnp.einsum("oi,ni->on", kept(change.T), inputs)))


_product_for_0_10.defjvps(lambda change, _, inputs, weight: change @ weight, _by_weight)


def mend_pickling() -> None:
    """JAX 0.12 pickles its one default layout as a copy, which then equals no other array's."""
    if (layout := _default_layout()) is not None:
        copyreg.pickle(type(layout), lambda _: (_default_layout, ()))


def _default_layout() -> Any:
    return getattr(jax.typeof(0.0), "layout", None)


@cache
def cpu_devices(count: int) -> list[Any]:
    """That many CPU devices, or none if they cannot be made.

    JAX's public setting fixes their number before its first use, which is not a library's to do.
    """
    return _own_client(num_devices=count)


@cache
def blocking_cpu_device() -> Any:
    """A CPU device that works in the caller's thread. JAX's own takes 60 µs to wake another."""
    return (_own_client(asynchronous=False) or jax.local_devices(backend="cpu"))[0]


def _own_client(**settings: Any) -> list[Any]:
    """The devices of a new CPU client, or none if this private function has changed."""
    try:
        return list(import_module("jaxlib.xla_client").make_cpu_client(**settings).local_devices())
    except (ImportError, AttributeError, TypeError):
        return []
