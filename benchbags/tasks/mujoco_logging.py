"""Redirection of MuJoCo's warnings to `logging`. Its default handler prints them and writes MUJOCO_LOG.TXT."""

import logging

import mujoco


def route_warnings() -> None:
    if mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(logging.getLogger("mujoco").warning)
    # Importing dm_control installs a handler that logs to "absl".
    for name in ("mujoco", "absl"):
        logging.getLogger(name).addFilter(_is_actionable)


def _is_actionable(record: logging.LogRecord) -> bool:
    # MuJoCo 4.2 warns about this attribute in both cheetah models, which users cannot change.
    return "settotalmass" not in str(record.msg)
