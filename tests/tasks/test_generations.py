"""Names without a suffix mean the latest generation, and older datasets keep their data and reference returns."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import benchbags
from benchbags import BenchbagsError, evaluate, make_dataset, normalize
from benchbags.datasets import catalog
from benchbags.supervision.recipes import Recipe
from benchbags.tasks import GENERATIONS, LATEST_GENERATION, TASKS
from benchbags.tasks.demonstrators import Demonstrator
from benchbags.tracks.suites import load_suite

OLD_ID = "benchbags/hopper/uniform10-10k-v0"
TASK = "fish-upright"  # its two generations' scales differ most


@given(st.sampled_from(GENERATIONS), st.sampled_from(["expert", "weak:2,expert:3", "weak,my/expert.py:medium"]))
def test_recipe_settings_include_generation(generation, mixture):
    recipe = Recipe(task="hopper", demonstrator=mixture, generation=generation, steps=5, seed=0)
    assert f"-v{generation}" in recipe.to_flags() and "expert.py-v" not in recipe.to_flags()
    assert Recipe.parse(recipe.to_settings()) == recipe


@pytest.mark.parametrize("mixture", ["weak-v0,expert", "expert-v9"])
def test_mixed_or_unknown_generation_raises(mixture):
    with pytest.raises(BenchbagsError, match="must all be of one generation"):
        make_dataset(task="hopper", demonstrator=mixture)


@pytest.mark.parametrize(("name", "generation"), [("expert", LATEST_GENERATION), ("Expert-V0", 0)])
def test_dataset_uses_its_generation(name, generation):
    created = make_dataset(task=TASK, demonstrator=name, noise="policy", epsilon=0.5, steps=50)
    data, corrupted = benchbags.load(created), benchbags.load_truth(created).corrupted
    for level, steps in ("expert", ~corrupted), ("weak", corrupted):
        intended = Demonstrator.load_builtin(TASK, level, generation)(data.observations[steps])
        np.testing.assert_allclose(data.actions[steps], intended, atol=2**-12)
    references = TASKS[TASK].get_reference_returns(generation)
    assert created.card.recipe.generation == generation
    assert created.metadata["ref_max_score"] == references.expert
    for dataset in created, make_dataset(from_=created.id, bag=5):
        assert normalize(dataset, references).tolist() == [0, 100]
    cell = evaluate("expert", dataset=created, seeds=1, episodes=2, out=None).cells[0]
    assert cell.references == references
    policy = Demonstrator.load_builtin(TASK, "expert", generation)
    assert (
        evaluate(lambda data, run: policy, dataset=created, seeds=1, episodes=2, out=None).cells[0].returns
        == cell.returns
    )


def test_released_ids_keep_their_references():
    old, new = TASKS["hopper"].get_reference_returns(0), TASKS["hopper"].get_reference_returns()
    assert old == (17.7, 3709.74) != new
    assert catalog.get_catalog_entry(OLD_ID).recipe.generation == 0
    assert normalize(OLD_ID, old.expert) == normalize("hopper", new.expert) == 100
    for suite in "imitation-v0", "online-v0":
        assert {cell.get_reference_returns() for cell in load_suite(suite).cells if cell.task == "hopper"} == {old}
    assert evaluate("random", task="hopper", bag=5, seeds=1, episodes=1, out=None).cells[0].references == new


def test_stored_recipe_without_generation_means_zero():
    created = make_dataset(task="hopper", demonstrator="expert-v0", steps=20)
    stored = json.loads((created.path / "data/metadata.json").read_text())["benchbags"]
    assert stored["recipe"]["demonstrator"] == "expert" and "generation" not in stored["recipe"]
    assert make_dataset(task="hopper", demonstrator="expert-v0", steps=20).id == created.id
    assert make_dataset(task="hopper", steps=20).id == created.id.replace("-v0", "-v1")
