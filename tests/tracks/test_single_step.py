"""The path without a batch axis returns the same bits and errors as the batched one."""

import numpy as np
import pytest
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from benchbags._util.progress import ignore_progress
from benchbags.supervision.bags import BagConfig
from benchbags.tasks import TASKS, get_task
from benchbags.tasks.scoring import make_action_validator, validate_actions
from benchbags.tasks.validation import make_observation_validator, validate_observations
from benchbags.tracks.bagged_simulator import BaggedSimulator, EnvId, StepBudget
from tests.tasks.marks import mark_slow_except

VECTORS = arrays(st.sampled_from([np.float32, np.float64, np.int64]), st.sampled_from([(2,), (3,), (1, 2)]))
SPACE = Box(np.float32([-1, 0]), np.float32([2, 3]))


@pytest.mark.parametrize("task", mark_slow_except([*TASKS, "Pendulum-v1"], "hopper", "Pendulum-v1"))
def test_step_single_equals_step(task):
    def create_simulator():
        bags, budget = BagConfig.parse("3-9", "-2..2"), StepBudget(250, 1, ignore_progress)
        return BaggedSimulator(get_task(task).make_simulator(1, 1), bags, [EnvId(0, 0)], False, budget, [0], True)

    single, batched, ended = create_simulator(), create_simulator(), True
    for action in np.random.default_rng(0).uniform(-1.1, 1.1, (250, *single.action_space.shape)):
        for simulator in (single, batched) if ended else ():
            simulator.reset(np.arange(1), [None])
        observation, *signals, info = single.step_single(action)
        observations, *expected_signals, expected_info = batched.step(action[None])
        np.testing.assert_array_equal(observation, observations[0], strict=True)
        assert repr(signals) == repr([values.item() for values in expected_signals])
        assert repr(info) == repr({key: values.item() for key, values in expected_info.items()})
        ended = any(signals[1:])
    np.testing.assert_equal(single.export_state(), batched.export_state())


def get_outcome(validate, *arguments):
    try:
        return validate(*arguments).tobytes()
    except ValueError as error:
        return str(error)


@given(VECTORS | arrays(np.float64, 2, elements=st.floats(-2, 4)))
def test_fast_validators_equal_general_ones(value):
    assert get_outcome(make_action_validator(SPACE), value) == get_outcome(validate_actions, value, (2,), SPACE)
    assert get_outcome(make_observation_validator(SPACE), value) == get_outcome(validate_observations, value, SPACE)
