"""The base class of the baselines' settings, which are validated before training starts."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from benchbags.errors import BenchbagsError


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def from_params(cls, params: dict[str, Any]) -> Self:
        try:
            return cls(**params)
        except ValidationError as error:
            details = error.errors()[0]
            raise BenchbagsError(f"Cannot set {details['loc'][0]}={details['input']}. {details['msg']}.") from None
