"""`evaluate`, `train` and `--dry-run` accept what the docs allow, and report invalid arguments."""

import inspect
import json
import re
from dataclasses import fields

import pytest

import benchbags
from benchbags import BenchbagsError, evaluate, train
from benchbags.evaluation.options import EvaluationOptions
from benchbags.evaluation.planning import plan_evaluations


def test_dir_lists_the_public_names():
    assert set(benchbags.__all__) <= set(dir(benchbags))


def test_public_types_are_those_that_users_get(small):
    def imitate(data, run):
        assert isinstance(data, benchbags.Demonstrations) and isinstance(run, benchbags.Run)
        return lambda observations: observations[:, :3]

    assert isinstance(small, benchbags.Dataset) and isinstance(benchbags.load(small), benchbags.Data)
    assert isinstance(evaluate(imitate, dataset=small, seeds=1, episodes=1, out=None), benchbags.Result)


def test_evaluate_declares_and_documents_every_option():
    parameters = inspect.signature(evaluate).parameters
    defaults = {name: parameter.default for name, parameter in parameters.items() if name != "agent"}
    assert defaults == {field.name: field.default for field in fields(EvaluationOptions)}
    assert re.findall(r"^    (\w+): ", inspect.getdoc(evaluate), re.MULTILINE) == list(parameters)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (evaluate, {"seed": 1}, "Unknown argument 'seed'. Did you mean 'seeds'"),
        (evaluate, {"params": "epochs=1"}, "params must be a dict"),
        (evaluate, {"learner": "iql"}, "bc is not one. Give one of even-split"),
        (train, {"out": "run", "datset": "x"}, "Did you mean 'dataset'"),
        (train, {"out": "run", "seeds": 2}, "Did you mean 'seed'"),
    ],
)
def test_invalid_argument_is_named(function, arguments, message):
    with pytest.raises(BenchbagsError, match=message):
        function("bc", **arguments)


def test_unknown_demonstrator_is_not_called_an_agent():
    with pytest.raises(BenchbagsError, match="Unknown demonstrator 'missing:policy'"):
        benchbags.make_dataset(task="hopper", demonstrator="missing:policy")


def test_learner_takes_a_shipped_reward_model():
    (joined,) = plan_evaluations(["rrd"], EvaluationOptions(learner="lean-sac"))
    (named,) = plan_evaluations(["rrd-lean-sac"], EvaluationOptions())
    assert joined.get_protocol_fields() == named.get_protocol_fields()


def test_learner_takes_a_reward_model_that_trains_seeds_together(workspace):
    (workspace / "one.py").write_text("def assign_credit(data, run):\n    return data.actions[:, 0]\n")
    (workspace / "many.py").write_text("def assign_credit_seeds(data, runs):\n    return [data.actions[:, 0]]\n")
    dataset = benchbags.make_dataset(task="hopper", bag=10, steps=60, progress=False)
    flags = {"dataset": dataset, "learner": "iql", "steps": 3, "seeds": 2, "episodes": 1}
    assert evaluate("many", **flags).cells[0].returns == evaluate("one", **flags).cells[0].returns


def test_dry_run_lists_a_saved_run(cli, small, workspace):
    train("bc", out="run", dataset=small, seed=2, params={"epochs": 1})
    listed = json.loads(cli("eval", "run", "--dry-run", "--json").stdout)
    assert listed == {"agent": "bc (epochs=1)", "suite": small.id, "cell": small.id, "seeds": [2], "stored": False}
    assert not (workspace / "leaderboards").exists()
    with pytest.raises(BenchbagsError, match="is a saved run, not an agent"):
        train("run", out="other", dataset=small)


@pytest.mark.parametrize("agent", ["bc", "my_agent"])
def test_train_accepts_an_agent_that_shares_its_name_with_a_run_directory(agent, small, workspace):
    source = "DEFAULTS = {'epochs': 1}\ndef imitate(data, run):\n    return lambda x: data.actions[: len(x)]\n"
    (workspace / "my_agent.py").write_text(source)
    for out in agent, agent, "other":
        assert (train(agent, out=out, dataset=small, params={"epochs": 1}) / "run.json").is_file()
