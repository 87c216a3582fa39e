"""A baseline whose outputs or defaults change needs a new version, since stored results are reused by version."""

import numpy as np
import pytest

from benchbags.baselines import BASELINES, get_version, is_privileged
from benchbags.datasets.segments import BagTable
from tests.baselines.version_records import COMMAND, build_dataset, compute_outputs, get_defaults, read_records

TOLERANCE = 5e-4
"""The allowed difference in outputs, which covers another processor's rounding."""

ADVICE = f"If the change is intended, increment its version in benchbags/baselines/__init__.py, and run `{COMMAND}`."


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MINARI_DATASETS_PATH", str(tmp_path_factory.mktemp("store")))
        return build_dataset()


def check_baseline(name, dataset):
    key = f"{name} {get_version(name)}"
    record, defaults = read_records().get(key), get_defaults(name)
    assert record, f"{key} has no record. Run `{COMMAND}`."
    changed = [setting for setting, value in record["defaults"].items() if defaults.get(setting, ...) != value]
    assert not changed, f"The defaults {changed} of {key} have changed. {ADVICE}"
    error = np.abs(compute_outputs(name, record["settings"], dataset) - record["outputs"]).max()
    assert error <= TOLERANCE, f"The outputs of {key} have changed by {error:.2g}. {ADVICE}"
    assert defaults.keys() == record["defaults"].keys(), f"{key} has a new setting. Run `{COMMAND}`."


@pytest.mark.parametrize("name", BASELINES)
def test_baseline_matches_its_version_record(name, dataset):
    check_baseline(name, dataset)


def test_only_expert_and_oracles_are_privileged():
    expected = [name for name in BASELINES if name == "expert" or name.startswith("oracle")]
    assert [name for name in BASELINES if is_privileged(name)] == expected


def test_changed_default_is_detected(dataset, monkeypatch):
    monkeypatch.setattr("benchbags.baselines.cloning.bcnd.BC_AGENT.DEFAULTS", get_defaults("bc") | {"epochs": 1})
    with pytest.raises(AssertionError, match=r"The defaults \['epochs'\]"):
        check_baseline("bc", dataset)


def test_change_outside_the_baselines_package_is_detected(dataset, monkeypatch):
    original = BagTable.distribute_to_steps
    monkeypatch.setattr(BagTable, "distribute_to_steps", lambda *args: 1.01 * original(*args))
    with pytest.raises(AssertionError, match="The outputs of ircr"):
        check_baseline("ircr", dataset)
