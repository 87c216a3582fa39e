"""Downloads a dataset from a static host of `make release-data`, and opens it with Minari alone.

python examples/download_minari.py https://HOST/PATH benchbags/hopper/uniform30-jitter0p1-5x5k-v1

Minari's own downloader reads only hf:// and gcp:// remotes, so this fetches the two files of its format.
"""

import hashlib
import json
import sys
from urllib.request import urlopen

import minari
from minari.storage import get_dataset_path

url, dataset_id = sys.argv[1].rstrip("/"), sys.argv[2]
if not get_dataset_path(dataset_id).exists():
    index = json.load(urlopen(f"{url}/{dataset_id}/index.json"))
    files = {
        name: urlopen(f"{url}/{dataset_id}/{name}").read() for name in ("data/main_data.hdf5", "data/metadata.json")
    }
    if any(hashlib.sha256(content).hexdigest() != index["files"][name]["sha256"] for name, content in files.items()):
        sys.exit(f"The download of {dataset_id} does not match its checksums.")
    (get_dataset_path(dataset_id) / "data").mkdir(parents=True)
    for name, content in files.items():
        (get_dataset_path(dataset_id) / name).write_bytes(content)

dataset = minari.load_dataset(dataset_id)
# A run of the benchmark trains on one draw: that with the index `seed % draws`.
draws = [episode.get("draw", 0) for episode in dataset.storage.get_episode_metadata(dataset.episode_indices)]
first_draw = dataset.filter_episodes(lambda episode: draws[episode.id] == 0)
print(f"{dataset.total_steps} steps in {len(set(draws))} draws, of which the first has {first_draw.total_steps}.")
