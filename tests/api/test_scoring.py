import json
import logging
import pickle
import shutil
import zipfile
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import scipy.stats
import torch
from typer.testing import CliRunner

import benchbags
from benchbags import BenchbagsError, score_policy
from benchbags.cli import app
from benchbags.tasks import get_generation_directory

WEIGHTS = np.random.default_rng(0).normal(0, 0.3, (11, 3))
POLICY_SOURCE = "import numpy as np\ndef act(observations):\n    return np.tanh(observations[:, :3])\n"


def select_actions(observations):
    return observations @ WEIGHTS


def create_network():
    network = torch.nn.Linear(11, 3, bias=False, dtype=torch.float64)
    network.weight.data = torch.tensor(WEIGHTS.T.copy())
    return network


def compute_returns(policy, **options):
    return score_policy(policy, "hopper", episodes=5, **options).returns


def test_returns_match_gymnasium_on_documented_seeds():
    result, env, expected = (
        score_policy(select_actions, "Hopper-v5", episodes=4, seed=2),
        gymnasium.make("Hopper-v5"),
        [],
    )
    for episode in range(4):
        (observation, _), total, is_done = env.reset(seed=2**31 + 1000 * 2 + episode), 0, False
        while not is_done:
            action = select_actions(observation.astype("f")).clip(-1, 1).astype("f")
            observation, reward, terminated, truncated, _ = env.step(action)
            total, is_done = total + reward, terminated or truncated
        expected.append(total)
    np.testing.assert_allclose(result.returns, expected, rtol=1e-5)
    scores = benchbags.normalize("hopper", result.returns)
    assert result.score == pytest.approx(scores.mean())
    assert result.interval == pytest.approx(scipy.stats.ttest_1samp(scores, 0).confidence_interval())


def test_dev_split_has_other_episodes():
    result = score_policy(select_actions, "hopper", episodes=1, dev=True)
    assert result.reset_seeds == [2**31 + 1_000_000] and result.interval is None


def test_stochastic_policy_is_reproducible():
    def sample_actions(observations):
        return torch.randn(len(observations), 3)

    assert np.array_equal(compute_returns(sample_actions), compute_returns(sample_actions))


def test_torch_module_runs_in_evaluation_mode():
    network = torch.nn.Sequential(create_network(), torch.nn.Dropout(0.5))
    np.testing.assert_allclose(compute_returns(network), compute_returns(select_actions), rtol=1e-5)
    assert network.training


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "is_dynamic"), [((11,), False), ((1, 11), False), ((3, 11), False), ((3, 11), True)])
def test_exported_program_of_any_batch_size(shape, is_dynamic):
    dynamic_shapes = ({0: torch.export.Dim("batch")},) if is_dynamic else None
    program = torch.export.export(create_network(), (torch.zeros(shape).double(),), dynamic_shapes=dynamic_shapes)
    torch.export.save(program, "policy.pt2")
    np.testing.assert_allclose(compute_returns("policy.pt2", trust=True), compute_returns(select_actions), rtol=1e-5)
    with pytest.raises(BenchbagsError, match=r"shape \(11,\), and the task's have the shape \(17,\)"):
        score_policy(program, "walker2d", episodes=2)


@pytest.mark.slow
@pytest.mark.parametrize(("algorithm", "options"), [("PPO", {}), ("A2C", {"use_sde": True}), ("SAC", {}), ("TD3", {})])
def test_sb3_archive_matches_model(algorithm, options):
    model = getattr(pytest.importorskip("stable_baselines3"), algorithm)("MlpPolicy", "Hopper-v5", seed=0, **options)
    model.save("model.zip")
    expected = compute_returns(lambda observations: model.predict(observations, deterministic=True)[0])
    assert np.array_equal(compute_returns("model.zip", trust=True), expected)
    assert np.array_equal(compute_returns(model), expected)


@pytest.mark.slow
def test_sb3_vec_normalize(caplog, monkeypatch):
    sb3 = pytest.importorskip("stable_baselines3")
    monkeypatch.setattr(logging.getLogger("benchbags"), "propagate", True)
    env = sb3.common.vec_env.VecNormalize(sb3.common.env_util.make_vec_env("Hopper-v5", seed=0))
    model = sb3.A2C("MlpPolicy", env, seed=0).learn(50)
    model.save("model.zip")
    env.save("statistics.pkl")
    expected = compute_returns(lambda inputs: model.predict(env.normalize_obs(inputs), deterministic=True)[0])
    assert np.array_equal(compute_returns("model.zip", trust=True, vec_normalize="statistics.pkl"), expected)
    assert np.array_equal(compute_returns(model), expected) and not caplog.text
    assert not np.array_equal(compute_returns("model.zip", trust=True), expected)
    assert "--vec-normalize" in caplog.text


@pytest.mark.parametrize("name", ["model.zip", "policy.pt2", "POLICY.PT2"])
def test_archive_requires_trust(name):
    with zipfile.ZipFile(name, "w") as archive:
        archive.writestr("data", pickle.dumps({}))
    with pytest.raises(BenchbagsError, match="add --trust"):
        compute_returns(name)
    with pytest.raises(BenchbagsError, match="benchbags score POLICY"):
        benchbags.evaluate(name)


def test_saved_run_matches_eval_and_foreign_pickle_requires_trust(small, workspace):
    Path("agent.py").write_text(f"{POLICY_SOURCE}def imitate(data, run):\n    return act\n")
    run = benchbags.train("agent.py", dataset=small, seed=2, out="run", progress=False)
    expected = benchbags.evaluate(run, episodes=5, out=None, progress=False).score
    assert score_policy(run, "hopper", episodes=5, seed=2).score == pytest.approx(expected)
    shutil.rmtree(workspace.parent / "store")  # The store records which pickles this machine wrote.
    with pytest.raises(BenchbagsError, match="add --trust"):
        compute_returns(run)
    assert score_policy(run, "hopper", episodes=5, seed=2, trust=True).score == pytest.approx(expected)


def test_policy_file():
    path = get_generation_directory(1) / "cartpole-swingup-expert.safetensors"
    assert score_policy(path, "cartpole-swingup", episodes=2).score == pytest.approx(100, abs=3)
    with pytest.raises(BenchbagsError, match="does not fit hopper: it maps 5 observations"):
        compute_returns(path)


def test_custom_environment_needs_expert_return_for_score():
    def push_toward_fall(observations):
        return observations[:, 2] + observations[:, 3] > 0

    unscaled = score_policy(push_toward_fall, "CartPole-v1", episodes=3)
    assert unscaled.score is None and unscaled.mean_return > 200
    scaled = score_policy(push_toward_fall, "CartPole-v1", episodes=3, expert_return=unscaled.mean_return)
    assert scaled.score == pytest.approx(100)


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        ("missing.zip", {}, "neither a file nor a module"),
        ("weights.pt", {"trust": True}, "no supported format"),
        ("empty.zip", {"trust": True}, "is damaged"),
        ("json", {}, "A module is not a policy"),
        (select_actions, {"expert_return": 5}, "Omit --expert-return"),
        (select_actions, {"vec_normalize": "statistics.pkl"}, "applies only to"),
        (select_actions, {"seed": 1000}, "over the limit"),
        (lambda observations: observations, {}, r"Expected finite actions of shape \(5, 3\)"),
    ],
)
def test_invalid_input(policy, options, message):
    for name in ("weights.pt", "empty.zip"):
        Path(name).touch()
    with pytest.raises(BenchbagsError, match=message):
        compute_returns(policy, **options)


@pytest.mark.parametrize("policy", [select_actions, create_network()])
def test_evaluate_refers_to_score_policy(policy):
    with pytest.raises(BenchbagsError, match=r"benchbags\.score_policy\(policy, task\)"):
        benchbags.evaluate(policy, task="hopper")


def test_command_prints_score_and_json():
    Path("my_policy.py").write_text(POLICY_SOURCE)
    arguments = ["score", "my_policy:act", "--task", "hopper", "--episodes", "3"]
    record = json.loads(CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False).stdout)
    assert record["score"] == pytest.approx(benchbags.normalize("hopper", record["returns"]).mean())
    text = CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
    assert f"Score: {record['score']:.1f} (95% interval" in text and "2147483648 to 2147483650" in text
