"""Writes episodes in each format that `--from` reads. An episode is a dict of arrays with one row per step."""

import json

import h5py
import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet


def make_table(episodes, first_index=0, **names):
    """Return an Arrow table with one column per vector component. `names` renames, as in `observations="obs"`."""
    columns = {}
    for name, values in _join_episodes(episodes, first_index).items():
        name = names.get(name, name)
        parts = {name: values} if values.ndim == 1 else {f"{name}_{i}": part for i, part in enumerate(values.T)}
        columns |= parts
    return pa.table(columns)


def _join_episodes(episodes, first_index=0):
    lengths = [len(episode["actions"]) for episode in episodes]
    counters = {"episode": np.repeat(first_index + np.arange(len(lengths)), lengths)}
    counters["step"] = np.concatenate([np.arange(length) for length in lengths])
    return counters | {name: np.concatenate([episode[name] for episode in episodes]) for name in episodes[0]}


def _make_directory_writer(suffix, write):
    def write_episodes(path, episodes):
        path.mkdir()
        for index, episode in enumerate(episodes):
            write(path / f"episode_{index}{suffix}", episode)
        return path

    return write_episodes


def _make_file_writer(suffix, write):
    def write_episodes(path, episodes):
        write(path.with_suffix(suffix), episodes)
        return path.with_suffix(suffix)

    return write_episodes


def _write_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def _write_robomimic(path, episodes):
    with h5py.File(path, "w") as file:
        for index, episode in enumerate(episodes):
            demo, observations = file.create_group(f"data/demo_{index}"), episode["observations"]
            demo.update({"actions": episode["actions"], "rewards": episode["rewards"], "states": observations[:, :1]})
            demo.update({"obs/object": observations[:, :1], "obs/robot0_eef_pos": observations[:, 1:]})
            demo["obs/agentview_image"] = np.zeros((len(observations), 2, 2, 3), np.uint8)
            demo["dones"] = np.arange(len(observations)) > 1


def _make_lerobot_writer(version, data_path, episodes_per_file):
    def write_episodes(path, episodes):
        (path / "meta").mkdir(parents=True)
        frames = sum(len(episode["actions"]) for episode in episodes)
        info = {"codebase_version": version, "data_path": data_path, "total_frames": frames}
        (path / "meta/info.json").write_text(json.dumps(info))
        for index, first_index in enumerate(range(0, len(episodes), episodes_per_file)):
            rows = _join_episodes(episodes[first_index : first_index + episodes_per_file], first_index)
            columns = {
                "action": _to_list_array(rows["actions"]),
                "observation.state": _to_list_array(rows["observations"][:, 1:]),
                "observation.environment_state": _to_list_array(rows["observations"][:, :1]),
                "episode_index": rows["episode"],
                "frame_index": rows["step"],
                "next.reward": rows["rewards"],
                "next.done": rows["step"] > 1,
            }
            chunk, file = divmod(index, 1_000)
            name = path / data_path.format(episode_chunk=chunk, episode_index=index, chunk_index=chunk, file_index=file)
            name.parent.mkdir(parents=True, exist_ok=True)
            parquet.write_table(pa.table(columns), name)
        return path

    return write_episodes


def _to_list_array(vectors):
    return pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1]).cast(pa.list_(pa.float32()))


def _make_episode_table(episode):
    return make_table([episode]).drop_columns(["episode", "step"])


WRITERS = {
    "npz files": _make_directory_writer(".npz", lambda path, episode: np.savez(path, **episode)),
    "CSV files": _make_directory_writer(
        ".csv", lambda path, episode: csv.write_csv(_make_episode_table(episode), path)
    ),
    "Parquet files": _make_directory_writer(
        ".parquet", lambda path, episode: parquet.write_table(_make_episode_table(episode), path)
    ),
    "HDF5 files": _make_directory_writer(".hdf5", _write_hdf5),
    "npz table": _make_file_writer(".npz", lambda path, episodes: np.savez(path, **_join_episodes(episodes))),
    "CSV table": _make_file_writer(".csv", lambda path, episodes: csv.write_csv(make_table(episodes), path)),
    "Parquet table": _make_file_writer(
        ".parquet", lambda path, episodes: parquet.write_table(make_table(episodes), path)
    ),
    "HDF5 table": _make_file_writer(".h5", lambda path, episodes: _write_hdf5(path, _join_episodes(episodes))),
    "robomimic": _make_file_writer(".hdf5", _write_robomimic),
    "LeRobot v2": _make_lerobot_writer("v2.1", "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet", 1),
    "LeRobot v3": _make_lerobot_writer("v3.0", "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet", 5_000),
}
