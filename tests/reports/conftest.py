from tests.scores.conftest import ship_only

__all__ = ["ship_only"]
