"""Parametrization in which only some cases run in `make test`."""

import pytest


def mark_slow_except(values, *quick_values):
    return [pytest.param(value, marks=() if value in quick_values else pytest.mark.slow) for value in values]
