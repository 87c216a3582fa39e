"""Stable-Baselines3's SAC with the settings of ours, as an agent.

With bags of one step it is paid the true rewards, so it can be set beside `oracle-sac`:

    benchbags eval benchmarks/sb3_peer.py --task halfcheetah --bag 1 --steps 50k --dev
"""

from stable_baselines3 import SAC

DEFAULTS = {"warm_up": 10_000}
ROUND = 1_000


def learn_online(env, run):
    # It trains once it is past learning_starts, so one less makes its first round fall where ours does.
    schedule = {"learning_starts": run.params["warm_up"] - 1, "train_freq": ROUND, "gradient_steps": ROUND}
    entropy = -env.action_space.shape[0] / 2
    model = SAC("MlpPolicy", env, target_entropy=entropy, seed=run.seed, device=run.device, **schedule)

    def policy(observations):
        return model.predict(observations, deterministic=True)[0]

    for _ in range(run.steps // ROUND):
        model.learn(ROUND, reset_num_timesteps=False)
        run.report_policy(policy)
    return policy
