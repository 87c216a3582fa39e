"""Writes episodes in each supported layout. An episode has T actions and rewards, and T + 1 observations."""

from typing import NamedTuple

import h5py
import numpy as np
import pyarrow as pa
import zarr


class Episode(NamedTuple):
    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminated: bool


def create_episodes(lengths, seed=0):
    """Return episodes with nonzero values, of which every second one terminates."""
    rng = np.random.default_rng(seed)
    shapes = [((length + 1, 3), (length, 2), length) for length in lengths]
    arrays = [[rng.uniform(0.1, 1, shape).astype("f") for shape in triple] for triple in shapes]
    return [Episode(*fields, terminated=index % 2 == 1) for index, fields in enumerate(arrays)]


def pad_rows(array, before=0, after=0):
    return np.pad(array, [(before, after)] + [(0, 0)] * (array.ndim - 1))


def flag_last(array, value=True):
    return (np.arange(len(array)) == len(array) - 1) & value


def join_episodes(episodes, convert):
    parts = list(map(convert, episodes))
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def save_npz(path, arrays):
    np.savez(path, **arrays)
    return path


def save_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def flatten_episodes(template, episodes, convert):
    arrays = enumerate(map(convert, episodes))
    return {template.format(index=index, name=name): part[name] for index, part in arrays for name in part}


def get_step_rows(episode):
    return {"observations": episode.observations[:-1], "actions": episode.actions, "rewards": episode.rewards}


def get_transitions(episode):
    flags = {"terminals": flag_last(episode.actions, episode.terminated)}
    return get_step_rows(episode) | flags | {"next_observations": episode.observations[1:]}


def get_padded_rows(episode, action_padding, reward_padding):
    last = flag_last(episode.observations)
    flags = {"is_first": last[::-1], "is_last": last, "is_terminal": last & episode.terminated}
    return flags | {
        "action": pad_rows(episode.actions, *action_padding),
        "reward": pad_rows(episode.rewards, *reward_padding),
    }


def write_d4rl(directory, episodes):
    return save_hdf5(directory / "log.hdf5", join_episodes(episodes, get_transitions))


def write_gymnasium_vector(directory, episodes):
    def convert(episode):
        last = flag_last(episode.actions)
        flags = {"terminated": last & episode.terminated, "truncated": last & (not episode.terminated)}
        padded = {name: pad_rows(array, after=1) for name, array in (flags | {"reward": episode.rewards}).items()}
        return padded | {"obs": episode.observations, "action": np.vstack([episode.actions, [[9, 9]]])}

    return save_npz(directory / "log.npz", join_episodes(episodes, convert))


def write_d3rlpy_0(directory, episodes):
    def convert(episode):
        rows = get_padded_rows(episode, (0, 1), (1, 0))
        names = {"actions": "action", "rewards": "reward", "terminals": "is_terminal", "episode_terminals": "is_last"}
        return {name: rows[key] for name, key in names.items()} | {"observations": episode.observations}

    return save_hdf5(directory / "log.h5", join_episodes(episodes, convert) | {"discrete_action": False})


def write_d3rlpy_1(directory, episodes):
    def convert(episode):
        last = flag_last(episode.actions)
        return get_step_rows(episode) | {"terminals": 1.0 * last * episode.terminated, "episode_terminals": 1.0 * last}

    return save_hdf5(
        directory / "log.h5", join_episodes(episodes, convert) | {"discrete_action": False, "version": "1.0"}
    )


def write_d3rlpy_2(directory, episodes):
    arrays = flatten_episodes(
        "{name}_{index}", episodes, lambda episode: get_step_rows(episode) | {"terminated": episode.terminated}
    )
    for index in range(len(episodes)):
        observations = arrays.pop(f"observations_{index}")
        arrays |= {f"observations_{index}_0": observations[:, :1], f"observations_{index}_1": observations[:, 1:]}
    header = {"columns": ["observations", "actions", "rewards", "terminated"], "num_episodes": len(episodes)}
    return save_hdf5(directory / "log.h5", arrays | header | {"version": "2.1"})


def write_stable_baselines(directory, episodes):
    arrays = join_episodes(
        episodes, lambda episode: get_step_rows(episode) | {"episode_starts": flag_last(episode.actions)[::-1]}
    )
    arrays["obs"], arrays["episode_returns"] = (
        arrays.pop("observations"),
        [episode.rewards.sum() for episode in episodes],
    )
    return save_npz(directory / "log.npz", arrays)


def get_trajectory(episode):
    return {"obs": episode.observations, "acts": episode.actions, "rews": episode.rewards}


def write_imitation(directory, episodes):
    offsets = {
        "indices": np.cumsum([len(episode.actions) for episode in episodes[:-1]]),
        "terminal": [True] * len(episodes),
    }
    return save_npz(
        directory / "log.npz", join_episodes(episodes, get_trajectory) | offsets | {"infos": np.array([{}])}
    )


def write_imitation_arrow(directory, episodes):
    rows = [{name: array.tolist() for name, array in get_trajectory(episode).items()} for episode in episodes]
    table = pa.Table.from_pylist([row | {"terminal": True, "infos": ["{}"]} for row in rows])
    with pa.ipc.new_stream(directory / "data-00000-of-00001.arrow", table.schema) as writer:
        writer.write_table(table, max_chunksize=2)
    (directory / "dataset_info.json").write_text("{}")
    return directory


def write_dreamer_v2(directory, episodes):
    for index, episode in enumerate(episodes):
        keys = {
            "height": episode.observations[:, 0],
            "velocity": episode.observations[:, 1:],
            "log_success": pad_rows(episode.rewards, 1),
        }
        save_npz(directory / f"{index}.npz", get_padded_rows(episode, (1, 0), (1, 0)) | keys)
    return directory


def write_dreamer_v3(directory, episodes):
    """Write chunks of five rows, whose successor ids give another order than their sorted names."""
    arrays = join_episodes(
        episodes, lambda episode: get_padded_rows(episode, (0, 1), (1, 0)) | {"vector": episode.observations}
    )
    arrays["stepid"] = np.zeros((len(arrays["action"]), 20), np.uint8)
    for start in range(0, len(arrays["action"]), 5):
        name = f"20240101T000000F000-id{999 - start}-id{994 - start}-5.npz"
        save_npz(directory / name, {key: array[start : start + 5] for key, array in arrays.items()})
    return directory


def write_rlds(directory, episodes):
    def convert(episode):
        rows = get_padded_rows(episode, (0, 1), (0, 1))
        return rows | {"observation/state": episode.observations, "discount": 1.0 - rows["is_terminal"]}

    return save_npz(directory / "log.npz", join_episodes(episodes, convert))


def write_exorl(directory, episodes):
    for index, episode in enumerate(episodes):
        rewards = pad_rows(episode.rewards, 1)[:, None]
        arrays = {
            "observation": episode.observations,
            "action": pad_rows(episode.actions, 1),
            "physics": -episode.observations,
        }
        save_npz(directory / f"episode_{index}.npz", arrays | {"reward": rewards, "discount": np.ones_like(rewards)})
    return directory


def write_ogbench(directory, episodes):
    def convert(episode):
        arrays = dict.fromkeys(("observations", "qpos", "qvel"), episode.observations)
        return arrays | {"actions": pad_rows(episode.actions, after=1), "terminals": flag_last(episode.observations)}

    return save_npz(directory / "log.npz", join_episodes(episodes, convert))


def write_maniskill(directory, episodes):
    def convert(episode):
        flags = {"terminated": np.full(len(episode.actions), episode.terminated), "truncated": episode.rewards > 0}
        parts = {"obs/agent/qpos": episode.observations[:, :2], "obs/extra/goal": episode.observations[:, 2:]}
        others = dict.fromkeys(("obs/sensor_param/camera", "env_states/actors/cube"), -episode.observations)
        return flags | parts | others | {"actions": episode.actions, "rewards": episode.rewards}

    return save_hdf5(directory / "log.h5", flatten_episodes("traj_{index}/{name}", episodes, convert))


def write_diffusion_policy(directory, episodes):
    group = zarr.open_group(directory / "log.zarr", mode="w", zarr_format=2)
    arrays = join_episodes(episodes, get_step_rows)
    for name, key in {"state": "observations", "action": "actions", "reward": "rewards"}.items():
        group[f"data/{name}"] = arrays[key]
    group["meta/episode_ends"] = np.cumsum([len(episode.actions) for episode in episodes])
    return directory / "log.zarr"


def write_libero(directory, episodes):
    def convert(episode):
        arrays = dict.fromkeys(("obs/joint_states", "robot_states"), episode.observations)
        arrays |= {"actions": np.vstack([[[9, 9]], episode.actions]), "rewards": pad_rows(episode.rewards, 1)}
        return arrays | {"dones": flag_last(episode.observations, episode.terminated).astype(np.uint8)}

    path = save_hdf5(directory / "log.hdf5", flatten_episodes("data/demo_{index}/{name}", episodes, convert))
    with h5py.File(path, "r+") as file:
        file["data"].attrs["bddl_file_name"] = "task.bddl"
    return path


def write_robomimic(directory, episodes):
    def convert(episode):
        parts = {"obs/object": episode.observations[:-1], "next_obs/object": episode.observations[1:]}
        return parts | {"actions": episode.actions, "rewards": episode.rewards, "dones": episode.rewards > 0}

    for index, part in enumerate((episodes[:1], episodes[1:])):
        save_hdf5(directory / f"session{index}.hdf5", flatten_episodes("data/demo_{index}/{name}", part, convert))
    return directory
