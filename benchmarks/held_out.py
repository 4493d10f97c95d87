"""The defaults beside Stable-Baselines3's, on tasks that ours were not chosen on."""

import json
from importlib.metadata import version
from pathlib import Path
from statistics import mean

from recipe_scores import ONE_CORE, SEEDS, spread

import policygrad as pg

SHORT, LONG = 100_000, 1_000_000
BUDGETS = {
    "Reacher-v5": (SHORT, LONG),
    "InvertedDoublePendulum-v5": (SHORT, LONG),
    "BipedalWalker-v3": (SHORT,),
    "Swimmer-v5": (SHORT,),
    "Pusher-v5": (SHORT,),
    "FrozenLake-v1": (SHORT,),
}
KEPT = Path(__file__).parent / ".peer-scores"


def peer_scores(env, seed):
    """At each budget. Its rate is constant, so a long run passes through the short one.

    They take 80 minutes of one core in all, so each is kept until the peer's version changes.
    """
    path = KEPT / f"sb3-{version('stable-baselines3')}-{env}-{seed}.json"
    if not path.exists():
        import torch
        from stable_baselines3 import PPO
        from stable_baselines3.common.env_util import make_vec_env
        from stable_baselines3.common.evaluation import evaluate_policy

        torch.set_num_threads(1)
        model, scores = PPO("MlpPolicy", env, seed=seed, device="cpu"), []
        for steps in BUDGETS[env]:
            model.learn(steps - model.num_timesteps, reset_num_timesteps=False)
            trial = make_vec_env(env, 10, seed=1000 + 10 * seed)
            scores.append(float(evaluate_policy(model, trial, ONE_CORE["eval_episodes"])[0]))
        KEPT.mkdir(exist_ok=True)
        path.write_text(json.dumps(scores))
    return json.loads(path.read_text())


def both(job):
    env, seed = job
    runs = (pg.train(env, total_steps=steps, seed=seed, **ONE_CORE) for steps in BUDGETS[env])
    return [run.return_mean for run in runs], peer_scores(env, seed)


def table(pool, wanted):
    envs = list(filter(wanted, BUDGETS))
    results = pool.imap(both, [(env, seed) for env in envs for seed in SEEDS])
    yield "environment", "steps", "policygrad: mean (range)", "Stable-Baselines3's"
    for env in envs:
        seeds = [next(results) for _ in SEEDS]
        for place, steps in enumerate(BUDGETS[env]):
            ours, theirs = ([each[side][place] for each in seeds] for side in (0, 1))
            yield (
                env,
                f"{steps:,}",
                spread(ours),
                spread(theirs) + ": MISSED" * (mean(ours) < mean(theirs)),
            )
