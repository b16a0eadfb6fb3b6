"""Settings are frozen dataclasses. Their fields are flags, keys of a study, and part of a run."""

import dataclasses
import json
import reprlib
from collections.abc import Mapping
from typing import Any

from engiopt_flow.system.errors import InputError

RESERVED = {
    *("generator", "problem", "preset", "seed", "out", "data", "backend", "device", "workers"),
    *("polish", "json", "split", "shape", "path", "help"),
}
"""The names of `run`'s own arguments, which no option may take."""


@dataclasses.dataclass(frozen=True)
class NoSettings:
    pass


def build(kind: type[Any], values: Mapping[str, Any]) -> Any:
    """A settings dataclass, from values that are checked against its annotations."""
    from pydantic import TypeAdapter, ValidationError

    try:
        # Through JSON, strict mode takes 1 for a float and a list for a tuple, but not "1".
        text = json.dumps(values, default=lambda item: getattr(item, "tolist", item.__str__)())
        return TypeAdapter(kind).validate_json(text, strict=True)
    except ValidationError as error:
        first = error.errors()[0]
        if not first["loc"]:
            raise InputError(first["msg"].removeprefix("Value error, ")) from None
        name = first["loc"][0]
        given = f", not {reprlib.repr(values[str(name)])}" if name in values else ""
        raise InputError(f"Setting {name}: {first['msg']}{given}.") from None


def field_names(kind: type[Any]) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)]


def plain(settings: Any) -> dict[str, Any]:
    """A settings dataclass as it reads back from JSON."""
    return json.loads(json.dumps(dataclasses.asdict(settings), default=str))


def take(kind: type[Any], values: dict[str, Any]) -> dict[str, Any]:
    """Remove the values that are fields of `kind`, and return them."""
    return {name: values.pop(name) for name in field_names(kind) if name in values}
