"""PPO as a loop of your own. It ends with the same weights as `pg.train`."""

import gymnasium as gym

import policygrad as pg

STEPS = 40_000

with pg.Agent("CartPole-v1", pg.ppo(), total_steps=STEPS, seed=0) as agent:
    state = agent.init()
    while state.steps < STEPS:
        # The batch's arrays have shape [steps, copies]. To shape rewards, change it here:
        # batch = batch._replace(reward=batch.reward - 0.1 * abs(batch.observation[..., 0]))
        state, batch = agent.collect(state)

        # The update is pure: the old state is untouched, so it can be tried again or compared.
        state, metrics = agent.update(state, batch)
        print(
            f"{int(state.steps):6} steps,"
            f" return {float(metrics['episode_return']):5.1f},"
            f" KL {float(metrics['approx_kl']):.4f}"
        )

# The policy acts on raw observations, as a Stable-Baselines3 model does.
env, total, ended = gym.make("CartPole-v1"), 0.0, False
observation, _ = env.reset(seed=0)
while not ended:
    action, _ = state.policy.predict(observation)
    observation, reward, terminated, truncated, _ = env.step(action)
    total, ended = total + float(reward), terminated or truncated
print(f"One greedy episode scores {total:.0f}.")
