"""Trains the `imitation` library's GAIL on halfcheetah: `imitation_peer.py DEMONSTRATIONS.npz RETURN SECONDS`.

It stops at that return or after that many core-seconds, and prints its steps, core-seconds and return as it goes.
The settings are those that the library ships as tuned for this task. Scoring is not timed.
"""

import sys
import tempfile
import time

import numpy as np
from imitation.algorithms.adversarial.gail import GAIL
from imitation.data.types import Transitions
from imitation.policies.base import FeedForward32Policy, NormalizeFeaturesExtractor
from imitation.rewards.reward_nets import BasicRewardNet, NormalizedRewardNet
from imitation.util import logger
from imitation.util.networks import RunningNorm
from imitation.util.util import make_vec_env
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy

# Its Gymnasium has no version 5, whose physics, observations and rewards are the same on this task.
TASK = "HalfCheetah-v4"
ROUND = 4_096

data, goal, limit = np.load(sys.argv[1]), float(sys.argv[2]), float(sys.argv[3])
steps = len(data["acts"])
demonstrations = Transitions(**data, infos=np.full(steps, {}), dones=np.zeros(steps, bool))
training, scoring = (make_vec_env(TASK, rng=np.random.default_rng(seed), n_envs=n) for seed, n in ((0, 8), (1, 4)))
ppo = PPO(
    FeedForward32Policy,
    training,
    n_steps=ROUND // training.num_envs,
    batch_size=64,
    n_epochs=5,
    learning_rate=2.625e-4,
    gamma=0.95,
    clip_range=0.1,
    ent_coef=3.992e-6,
    vf_coef=0.1148,
    max_grad_norm=0.8,
    policy_kwargs={"features_extractor_class": NormalizeFeaturesExtractor},
    seed=0,
    device="cpu",
)
discriminator = BasicRewardNet(training.observation_space, training.action_space, normalize_input_layer=RunningNorm)

with tempfile.TemporaryDirectory() as directory:
    gail = GAIL(
        demonstrations=demonstrations,
        demo_batch_size=8_192,
        gen_replay_buffer_capacity=512,
        n_disc_updates_per_round=8,
        venv=training,
        gen_algo=ppo,
        reward_net=NormalizedRewardNet(discriminator, RunningNorm),
        log_dir=directory,
        custom_logger=logger.configure(directory, []),
    )
    spent, reached = 0.0, -np.inf
    while reached < goal and spent < limit:
        started = time.process_time()
        gail.train(10 * ROUND)
        spent += time.process_time() - started
        reached = evaluate_policy(ppo, scoring, 4)[0]
        print(ppo.num_timesteps, spent, reached, flush=True)
