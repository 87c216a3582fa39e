"""The CPU time that the curation baselines take to score 25k and 100k steps of halfcheetah on one core."""

import time

import benchbags
from benchbags.baselines import load_baseline
from benchbags.evaluation.agents.isolation import isolate_process_state
from benchbags.tracks.run import Run

if __name__ == "__main__":
    data = benchbags.load(benchbags.make_dataset(task="halfcheetah", epsilon=0.2, steps="100k")).to_demonstrations()
    for name in ("knn-agreement", "mixture-posterior"):
        agent = load_baseline(name)[0]
        for step_count in (25_000, 100_000):
            with isolate_process_state(seed=0, threads=1):
                start_time = time.process_time()
                agent.score_steps(data.select_steps(slice(step_count)), Run(params=agent.DEFAULTS))
            print(f"{name}, {step_count:,} steps: {time.process_time() - start_time:.1f} s", flush=True)
