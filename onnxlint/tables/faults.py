"""Find the key at fault in data that failed validation. msgspec leaves a mapping's keys out."""

from types import UnionType
from typing import Any, Union, get_args, get_origin

import msgspec

from onnxlint.errors import did_you_mean

Place = tuple[str, ...]


def first_fault(data: object, schema: Any, place: Place) -> tuple[Place, str] | None:
    """The innermost key whose value does not fit, and what is wrong with it."""
    try:
        msgspec.convert(data, schema)
    except msgspec.ValidationError as error:
        complaint = str(error)
    else:
        return None
    for kind in get_args(schema) if get_origin(schema) in (Union, UnionType) else (schema,):
        parts: list[tuple[object, object, Any]] = []
        if isinstance(data, dict) and hasattr(kind, "__struct_fields__"):
            fields = {field.encode_name: field.type for field in msgspec.structs.fields(kind)}
            if unknown := next((key for key in data if key not in fields), None):
                return place, f"unknown key '{unknown}'{did_you_mean(unknown, fields)}"
            parts = [(key, value, fields.get(key, Any)) for key, value in data.items()]
        elif isinstance(data, dict) and get_origin(kind) is dict:
            parts = [(key, value, get_args(kind)[1]) for key, value in data.items()]
        elif isinstance(data, list) and get_origin(kind) is list:
            parts = [(index, value, get_args(kind)[0]) for index, value in enumerate(data)]
        for key, value, inner in parts:
            if fault := first_fault(value, inner, (*place, str(key))):
                return fault
    return place, complaint
