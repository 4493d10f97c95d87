import gc
import os
import signal

import jax
import pytest
from hypothesis import settings

from policygrad.backend import compiler
from policygrad.training import placement

os.environ["OMP_NUM_THREADS"] = "1"  # PyTorch's threads would spin against the other test process
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # they share any GPU
jax.config.update("jax_numpy_rank_promotion", "raise")

gc.set_threshold(100_000)  # as the command does: tracing makes many objects to collect

# A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Compiling is most of the tests' time, so only `-m slow` compiles as a user's run does.

    Not optimising halves it, and so does the older code generator in JAX 0.10. XLA reads its flags
    once, so they do not reach the commands that tests start.
    """
    if config.option.markexpr == "slow":
        return
    compiler._OPTIONS["xla_backend_optimization_level"] = 0
    if compiler._IS_0_10:
        with pytest.MonkeyPatch.context() as patch:
            flags = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
            patch.setenv("XLA_FLAGS", flags)
            jax.devices()


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """Many tests build the same programs."""
    folder = str(tmp_path_factory.mktemp("programs"))
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_COMPILATION_CACHE_DIR", folder)
        yield


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def devices(monkeypatch):
    """A GPU is tested however little the work. The second core is the other test process's."""
    monkeypatch.setattr(placement, "_WORTH_A_GPU", 0)
    monkeypatch.setattr(placement, "cores", lambda: 1)
