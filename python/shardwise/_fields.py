"""A process's fields as flags."""

import dataclasses
import enum
import types
import typing
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from ._errors import UsageError


def flags_of(kind: type) -> list[dict[str, object]]:
    hints = typing.get_type_hints(kind, include_extras=True)
    flags = []
    for field in dataclasses.fields(kind):
        if not field.init:
            continue
        hint, default = hints[field.name], field.default
        texts = [it for it in getattr(hint, "__metadata__", ()) if isinstance(it, str)]
        if default not in (dataclasses.MISSING, None):
            shown = ",".join(map(str, default)) if isinstance(default, tuple) else default
            texts.append(f"[default: {shown}]")
        is_required = (
            default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING
        )
        flags.append(flag(field.name, " ".join(texts), _bare(hint) is bool, is_required))
    return flags


def flag(
    name: str, help: str, is_switch: bool = False, is_required: bool = False
) -> dict[str, object]:
    return {"name": name, "help": help, "is_switch": is_switch, "is_required": is_required}


def values_for(kind: type, given: dict[str, list[str]]) -> dict[str, Any]:
    hints = typing.get_type_hints(kind)
    return {name: parsed(name, hints[name], texts) for name, texts in given.items()}


def parsed(name: str, hint: Any, texts: list[str]) -> Any:
    try:
        return _from_texts(_bare(hint), texts)
    except (ValueError, TypeError, KeyError) as error:
        raise UsageError(
            f"invalid value '{texts[-1]}' for --{name.replace('_', '-')}: {error}"
        ) from None


def _bare(hint: Any) -> Any:
    """Without its help, and without `None` as an alternative."""
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated or origin in (typing.Union, types.UnionType):
        return _bare(next(part for part in parts if part is not type(None)))
    return hint


def _from_texts(hint: Any, texts: list[str]) -> Any:
    origin, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin is tuple and parts and ... not in parts:
        items = texts[-1].split(",")
        if len(items) != len(parts):
            raise ValueError(f"expected {len(parts)} values with commas between")
        return tuple(_from_texts(part, [item]) for part, item in zip(parts, items, strict=True))
    if origin in (tuple, list, Sequence):
        items = [item for text in texts for item in text.split(",")]
        values = [_from_texts(parts[0] if parts else str, [item]) for item in items]
        return values if origin is list else tuple(values)
    choices: dict[str, Any] = {}
    if origin is bool:
        choices = {"true": True, "false": False}
    elif origin is Literal:
        choices = {str(choice): choice for choice in parts}
    elif isinstance(origin, type) and issubclass(origin, enum.Enum):
        choices = dict(origin.__members__)
    if choices and texts[-1] not in choices:
        raise ValueError(f"expected one of {', '.join(choices)}")
    return choices[texts[-1]] if choices else origin(texts[-1])
