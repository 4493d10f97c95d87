"""Films one episode. Frames go straight to FFmpeg, so a long one takes no more memory."""

import dataclasses
import inspect
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import gymnasium as gym
import numpy as np

from policygrad import usercode
from policygrad.config.train import TrainConfig
from policygrad.envs.host.sources import Factory, Given
from policygrad.envs.host.wrappers import Env
from policygrad.envs.task import Task, find_task
from policygrad.errors import UsageError, optional
from policygrad.files import replacing
from policygrad.policies.evaluation import play
from policygrad.policies.policy import Policy

_MODE = "rgb_array"
_FILTERS = {
    # Browsers slow down a GIF of over 50 frames a second. A palette for each frame buffers none.
    ".gif": "fps='min(source_fps,50)',split[a][b];[a]palettegen=stats_mode=single[p];"
    "[b][p]paletteuse=new=1",
    ".mp4": "pad=ceil(iw/2)*2:ceil(ih/2)*2,format=yuv420p",
}


def film(policy: Policy, job: TrainConfig, file: Path, *, sample: bool) -> None:
    ffmpeg = optional("imageio_ffmpeg", "video").get_ffmpeg_exe()
    with replacing(file) as partial, ExitStack() as stack:
        task, env = _drawing(policy, job, stack)
        command = [ffmpeg, "-y", "-loglevel", "error", "-f", "image2pipe", "-codec:v", "ppm"]
        command += ["-framerate", str(env.metadata.get("render_fps") or 30), "-i", "-"]
        command += ["-vf", _FILTERS[file.suffix.lower()], str(partial.resolve())]
        encoder = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE)

        def shoot() -> None:
            assert encoder.stdin is not None
            try:
                frame = np.asarray(env.render(), np.uint8)[..., :3]
            except gym.error.DependencyNotInstalled as error:
                raise UsageError(f"Cannot draw {task.name}: {error}") from None
            encoder.stdin.write(b"P6 %d %d 255\n" % frame.shape[1::-1] + frame.tobytes())

        alone = dataclasses.replace(task, source=Given([env]))
        try:
            with suppress(BrokenPipeError):  # FFmpeg says why, below
                play(policy, alone, 1, job.seed, sample=sample, watch=shoot)
        finally:
            complaint = encoder.communicate()[1].decode(errors="replace")
        if encoder.returncode:
            raise UsageError(f"Cannot write to {file}: {complaint}")


def _drawing(policy: Policy, job: TrainConfig, stack: ExitStack) -> tuple[Task, Env]:
    """A copy of the environment that renders to arrays."""
    make = usercode.load(job.env) if usercode.names_code(str(job.env)) else job.env
    is_id = isinstance(make, str) and not usercode.names_mdp(make)
    keywords = job.env_kwargs or {}
    if is_id or (callable(make) and "render_mode" in inspect.signature(make).parameters):
        keywords = keywords | {"render_mode": _MODE}
    task = find_task(make, keywords, job.max_episode_steps, twin=False, like=policy.spaces)
    env = task.source.envs[0] if isinstance(task.source, Given) else None
    if isinstance(task.source, Factory):
        env = stack.enter_context(task.source.take())
    if env is None or env.render_mode != _MODE:
        raise UsageError(
            f"{task.name} draws no frames. For a video, make one Gymnasium environment with "
            f'render_mode="{_MODE}", or let its function take render_mode.'
        )
    return task, env
