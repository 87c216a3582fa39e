import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchbags import BenchbagsError, make_dataset
from benchbags._util.parsing import format_count, parse_count
from benchbags.datasets import store
from benchbags.supervision.recipes import Recipe


def parse_recipe(**settings):
    return Recipe.parse({"task": "hopper"} | settings)


@pytest.mark.parametrize(
    ("settings", "equivalent"),
    [
        ({"task": "Hopper-v5", "steps": "10k"}, {}),
        ({"steps": "1.5M"}, {"steps": 1_500_000}),
        ({"steps": "1e5"}, {"steps": "100,000"}),
        ({"steps": 1e4}, {}),
        ({"Noise": "UNIFORM", "epsilon": "7%"}, {"noise": "uniform", "epsilon": 0.07}),
        ({"noise": "zero", "epsilon": 0}, {}),
        ({"noise": "zero", "noise-span": "Episode"}, {"noise": "zero", "noise_span": 1000}),
        ({"demonstrator": "Expert:0.75, weak:.25"}, {"demonstrator": {"weak": 1, "expert": 3}}),
        ({"demonstrator": ["expert:2", "medium:2", "weak:2"]}, {"demonstrator": "mixed"}),
        ({"bag": "25 - 25", "bag_gap": "0..0", "aggregate": "Sum"}, {"bag": 25}),
        ({"bag": "25..200", "aggregate": "sum_square"}, {"bag": "25-200", "aggregate": "sum-square"}),
    ],
)
def test_equivalent_recipes_are_equal(settings, equivalent):
    assert parse_recipe(**settings) == parse_recipe(**equivalent)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "hoper"}, "Did you mean 'hopper'"),
        ({"epsilom": 0.1}, "Did you mean 'epsilon'"),
        ({"noise": "gausian"}, "Did you mean 'gaussian'"),
        ({"demonstrator": "exprt"}, "Did you mean 'expert'"),
        ({"bag": "episod"}, "Did you mean 'episode'"),
        ({"epsilon": 20}, "epsilon must be a probability from 0 to 1, not 20. For 20%, write 0.2"),
        ({"epsilon": float("nan")}, "epsilon must be a probability"),
        ({"epsilon": "0,1"}, "epsilon must be a number"),
        ({"epsilon": True}, "epsilon must be a number"),
        ({"noise": "none", "epsilon": 0.1}, "epsilon needs a noise"),
        ({"noise": "zero", "sigma": 2}, "sigma requires --noise gaussian, not zero"),
        ({"noise": "gaussian", "sigma": "inf"}, "sigma must be a positive number"),
        ({"noise": "zero", "noise_span": 0}, "noise-span must be at least 1"),
        ({"jitter": -0.1}, "jitter must be a standard deviation"),
        ({"bag": 0}, "bag must be at least 1"),
        ({"bag": -5}, "bag must be at least 1"),
        ({"bag": "200-25"}, "bag 200-25 is a reversed range"),
        ({"bag": 10, "bag_gap": "-10..10"}, "overlaps bags by up to 10"),
        ({"bag": "episode", "bag_gap": 3}, "bag-gap needs a bag length"),
        ({"aggregate": "max"}, "aggregate needs bags"),
        ({"steps": 0}, "steps must be at least 1"),
        ({"steps": 2.5}, "steps must be a whole number"),
        ({"steps": "10.000"}, "steps must be a whole number"),
        ({"steps": "1e12"}, "over the limit of 20,000,000"),
        ({"seed": -1}, "seed must be at least 0"),
        ({"demonstrator": "expert:0"}, "must be a positive number"),
        ({"demonstrator": "weak,weak"}, "names weak twice"),
        ({"name": "../../escape"}, "cannot be part of a dataset id"),
        ({"name": ""}, "cannot be part of a dataset id"),
        ({"name": "mine-v3"}, "Leave the version off"),
        ({"threads": 0}, "threads must be at least 1"),
    ],
)
def test_invalid_settings_raise_before_writing(settings, message):
    with pytest.raises(BenchbagsError, match=re.escape(message)):
        make_dataset(**{"task": "hopper"} | settings)
    assert not list(store.get_root_directory().iterdir())


def test_recipe_file_with_bom_and_crlf(workspace):
    text = 'Task = "HalfCheetah"\r\nSTEPS = "0.1k"\r\nbag-gap = "-2..2"\r\nbag = 10\r\nname = "My Data"\r\n'
    (workspace / "Recipe.TOML").write_bytes(text.encode("utf-8-sig"))
    dataset = make_dataset("Recipe.TOML", seed=4)
    assert dataset.id == "local/halfcheetah/my-data-v0"
    assert dataset.card.recipe == parse_recipe(task="halfcheetah", steps=100, bag=10, bag_gap="-2..2", seed=4)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"task = hopper", "not valid TOML.*line 1"),
        ('task = "ant"'.encode("utf-16"), "not UTF-8"),
        (b"", "needs a task"),
        (b'task = "ant"\nTask = "hopper"', "gives task twice"),
    ],
)
def test_invalid_recipe_file_raises(workspace, content, message):
    (workspace / "recipe.toml").write_bytes(content)
    with pytest.raises(BenchbagsError, match=message):
        make_dataset("recipe.toml")


@given(
    st.dictionaries(st.sampled_from(["weak", "medium", "expert"]), st.integers(1, 50), min_size=1),
    st.integers(1, 10**7),
    st.floats(0, 1),
)
def test_step_allocation_and_settings_round_trip(weights, steps, epsilon):
    parsed = parse_recipe(demonstrator=weights, steps=steps, epsilon=epsilon)
    assert sum(parsed.allocate_steps().values()) == steps
    assert all(
        abs(step_count - steps * weights[level] / sum(weights.values())) < 1
        for level, step_count in parsed.allocate_steps().items()
    )
    assert Recipe.parse(parsed.to_settings()) == parsed
    assert store.slugify_name(parsed.make_default_name()) == parsed.make_default_name()
    assert parse_count("steps", format_count(steps), 1, 10**7) == steps
