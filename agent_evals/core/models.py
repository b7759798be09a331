"""Validate what users write by hand, with errors that name the field and suggest a fix."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from pydantic_core import PydanticCustomError

from agent_evals.core.changes import path_of
from agent_evals.core.errors import UsageError, unknown
from agent_evals.core.values import MAPPING

Location = tuple[str | int, ...]
Model = TypeVar("Model", bound=BaseModel)


class Strict(BaseModel):
    """Refuses an unknown key and suggests the right one, so a typo never passes silently."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)

    key_kind: ClassVar[str] = "field"
    synonyms: ClassVar[Mapping[str, str]] = {}
    _misplaced: ClassVar[Mapping[str, str]] = {}  # keys that belong elsewhere, and where

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, MAPPING) or data.keys() <= cls.__pydantic_fields__.keys():
            return data
        renamed: dict[str, Any] = {}
        for key, value in data.items():
            name = cls.synonyms.get(key, key)
            if name not in cls.__pydantic_fields__:
                if name in cls._misplaced:
                    raise _bad_key(key, f"{key!r} belongs {cls._misplaced[name]}")
                raise _bad_key(key, unknown(cls.key_kind, key, cls.__pydantic_fields__))
            if name in renamed:
                raise _bad_key(key, f"{name!r} is given twice, under different spellings")
            renamed[name] = value
        return renamed


def _bad_key(key: object, message: str) -> PydanticCustomError:
    return PydanticCustomError("bad_key", "{message}", {"key": str(key), "message": message})


def as_list(value: Any) -> Any:
    """Wrap a lone value in a list, so that a string is not read as a list of characters."""
    if type(value) is list:
        return value
    return [value] if isinstance(value, str | int | float | Mapping) else value


Strings = Annotated[list[str], BeforeValidator(as_list, list[str | float] | str | float)]


def first_fault(error: ValidationError) -> tuple[Location, str]:
    """Return the location of the first validation error, and one line that explains it."""
    fault = error.errors(include_url=False)[0]
    location = fault["loc"]
    message = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "missing":
        message = "is required"
    elif fault["type"] in ("model_type", "dict_type"):
        message = f"should be a mapping, got {fault['input']!r:.60}"
    elif fault["type"] not in ("bad_key", "value_error"):
        message = f"{message.removeprefix('Input ')}, got {fault['input']!r:.60}"
    path = path_of(location)
    if fault["type"] == "bad_key":
        location = (*location, fault["ctx"]["key"])
    return location, f"{path}: {message}" if path else message


def validated(model: type[Model], data: Any, place: str = "") -> Model:
    """Build a model, or raise a UsageError that starts with `place`."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        message = first_fault(error)[1]
        raise UsageError(f"{place}: {message}" if place else message) from None
