"""Validated sets of options, whose errors name the option, the cause and the way out."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from hwgen.util.errors import InputError, unknown

_BOUNDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}

#: A repeatable option. One string stands for a tuple of one.
Repeatable = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: (value,) if isinstance(value, str) else value)
]


def option_key(text: str) -> str:
    """The option that a key means, whatever its letter case and word separators."""
    return re.sub(r"[\s-]+", "_", text.strip().lower())


def choices(annotation: Any) -> list[Any]:
    """The values that a `Literal`, or an optional one, allows."""
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [value for inner in get_args(annotation) for value in choices(inner)]


def is_switch(annotation: Any) -> bool:
    return annotation is bool or bool in get_args(annotation)


class Options(BaseModel):
    """Frozen options. A field's `description` is its help text on the command line."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        arbitrary_types_allowed=True,
        allow_inf_nan=False,
        defer_build=True,
    )

    def __init__(self, /, **options: Any) -> None:
        fields, given = type(self).model_fields, {}
        for key, value in options.items():
            if (name := option_key(key)) not in fields:
                raise unknown("option", key, fields)
            if name in given:
                raise InputError(f"{name} is given twice. Keep one.")
            given[name] = value
        try:
            super().__init__(**given)
        except ValidationError as error:
            raise _explain(error.errors()[0], fields) from None

    @field_validator("*", mode="before")
    @classmethod
    def _tidy(cls, value: Any, info: ValidationInfo) -> Any:
        annotation = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and not is_switch(annotation):
            raise InputError(f"{info.field_name} cannot be {str(value).lower()}. Give its value.")
        if value is None or not (allowed := {str(c).lower(): c for c in choices(annotation)}):
            return value
        if (word := str(value).strip().lower()) not in allowed:
            raise unknown(str(info.field_name), str(value), allowed)
        return allowed[word]

    def replace(self, **changes: Any) -> Self:
        """A copy with some options changed, checked like any other."""
        given = {name: getattr(self, name) for name in self.model_fields_set}
        return type(self)(**given | changes)


def _explain(error: Mapping[str, Any], fields: Mapping[str, Any]) -> InputError:
    name, context = ".".join(map(str, error["loc"])), error.get("ctx", {})
    if isinstance(cause := context.get("error"), ValueError):
        return InputError(f"{name}: {cause}" if name not in str(cause) else str(cause))
    about = fields[name].description if name in fields else None
    if error["type"] == "missing":
        return InputError(f"{name} is missing. {about or 'Give it a value.'}")
    limits = [
        f"{words} {getattr(limit, bound)}"
        for limit in (fields[name].metadata if name in fields else ())
        for bound, words in _BOUNDS.items()
        if hasattr(limit, bound)
    ]
    need = re.sub(r"^\w+ should", "it must", error["msg"].split(",")[0])
    if limits and context.keys() & _BOUNDS.keys():
        need = f"it must be {' and '.join(limits)}"
    return InputError(f"{name} is {error['input']!r:.60}, but {need}.")
