"""Which YAML values a field's type annotation accepts."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel


@dataclass
class AcceptedTypes:
    anything: bool = False
    scalars: set[type] = field(default_factory=set)
    words: list[str] = field(default_factory=list)  # where only some strings will do
    fields: dict[str, Any] | None = None  # a block's keys, each with its annotation
    values: Any = None  # the annotation of a map's values
    items: Any = None  # the annotation of a list's items

    @property
    def takes_map(self) -> bool:
        return self.fields is not None or self.values is not None

    def takes(self, kind: type) -> bool:
        if kind in (int, float):
            return self.anything or bool(self.scalars & {int, float})
        return self.anything or kind in self.scalars

    def under(self, key: str) -> Any:
        return (self.fields or {}).get(key, self.values or Any)


@cache
def types_of(annotation: Any) -> AcceptedTypes:
    accepted = AcceptedTypes()
    _add(accepted, annotation)
    return accepted


def _add(accepted: AcceptedTypes, annotation: Any) -> None:
    origin, args = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Annotated:
        _add(accepted, args[0])
    elif origin in (Union, UnionType):
        for option in args:
            _add(accepted, option)
    elif origin is Literal:
        accepted.scalars |= set(map(type, args))
        accepted.words += [word for word in args if isinstance(word, str)]
    elif origin in (str, int, float, bool, NoneType):
        accepted.scalars.add(origin)
    elif origin in (list, set, frozenset, tuple):
        accepted.items = args[0] if args else Any
    elif origin in (dict, Mapping):
        accepted.values = args[1] if args else Any
    elif isinstance(origin, type) and issubclass(origin, BaseModel):
        own = {info.alias or name: info.annotation for name, info in origin.model_fields.items()}
        accepted.fields = (accepted.fields or {}) | own
    else:
        accepted.anything = True
