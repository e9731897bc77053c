"""JSON to attrs classes and back. Loose dicts stop here.

A field `session_id` is `sessionId` in JSON, unless it is declared with `named`. A null stands for an absent field, and
members that a class does not declare are passed over. A field may be a str, int, float, bool, Enum, Literal, `Json`,
`Any`, another attrs class, `tuple[X, ...]`, `dict[str, X]` or `X | None`. `Annotated[X, read]` has `read` make the X.
"""

import re
from enum import StrEnum
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypeVar, get_args

import attrs

from acptree.protocol.jsonrpc.framing import whole_characters

if TYPE_CHECKING:
    from cattrs import Converter

T = TypeVar("T")

_KINDS = {str: "a string", bool: "true or false", int: "a whole number", float: "a number"}
_SHAPES: dict[Any, type] = {tuple: list, dict: dict}


class Misshapen(ValueError):
    """JSON that does not fit a class. The message never holds a value, which might be a secret."""


def named(name: str, **options: Any) -> Any:
    """Declare an attrs field that has this name in JSON. For `lenient` it can be a dotted path into nested objects."""
    return attrs.field(metadata={"json": name}, **options)


def strict(kind: type[T], value: Any, name: str = "value") -> T:
    """Return `value` as a `kind`, or raise Misshapen, which names each field at fault by its path from `name`."""
    cattrs = _cattrs()

    def explain(error: BaseException, kind: type | None) -> str:
        return str(error) if isinstance(error, Misshapen) else cattrs.v.format_exception(error, kind)

    try:
        return _converter(forgiving=False).structure(value, kind)
    except (cattrs.BaseValidationError, Misshapen) as error:
        faults = "; ".join(cattrs.transform_error(error, "$", explain)[:5])
        raise Misshapen(_camel_case(faults).replace(" @ $", f" at {name}")) from None


def lenient(kind: type[T], value: Any) -> T:
    """Return as much of an engine's record as fits a `kind`.

    A field of the wrong type takes its default, and a member of a tuple or dict that does not fit is left out. What is
    no object or array counts as an empty one, so this raises Misshapen only for a field of `kind` that has no default.
    """
    shape = dict if attrs.has(kind) else _SHAPES.get(getattr(kind, "__origin__", None))
    if shape and type(value) is not shape:
        value = shape()
    return _converter(forgiving=True).structure(value, kind)


def unstructure(value: Any) -> Any:
    """Return the JSON that would be read as `value`."""
    return _converter(forgiving=False).unstructure(value)


def prepare() -> None:
    """Build the converter now, which spares its first use a few milliseconds."""
    _converter(forgiving=False)


def _camel_case(text: str) -> str:
    return re.sub("_(.)", lambda letter: letter[1].upper(), text)


def _json_name(field: "attrs.Attribute[Any]") -> str:
    return field.metadata.get("json") or _camel_case(field.name)


def _checked(value: Any, kind: type, name: str) -> Any:
    if not isinstance(value, kind):
        raise Misshapen(f"expected {name}")
    return value


def _scalar(value: Any, kind: type) -> Any:
    if type(value) is not kind and (type(value), kind) != (int, float):
        raise Misshapen(f"expected {_KINDS[kind]}")
    return whole_characters(value) if kind is str else value


def _strict_class(converter: "Converter", cls: Any) -> Any:
    read = _cattrs().gen.make_dict_structure_fn(cls, converter, **_renames(cls))

    def read_without_nulls(value: Any, kind: type) -> Any:
        members = _checked(value, dict, "an object")
        return read({key: member for key, member in members.items() if member is not None}, kind)

    return read_without_nulls


def _renames(cls: Any) -> dict[str, Any]:
    return {field.name: _cattrs().gen.override(rename=_json_name(field)) for field in attrs.fields(cls)}


def _lenient_class(converter: "Converter", cls: Any) -> Any:
    fields = [(_json_name(field).split("."), field) for field in attrs.fields(attrs.resolve_types(cls)) if field.init]

    def read(value: Any, _: type) -> Any:
        given = {}
        members = _checked(value, dict, "an object")
        for path, field in fields:
            member = members
            for name in path:
                member = member.get(name) if type(member) is dict else None
            if member is not None:
                member = _fitted(converter, member, field.type)
            if member is not None:
                given[field.alias] = member
            elif field.default is attrs.NOTHING:
                raise Misshapen(f"{name} is missing, or is of the wrong type")
        return cls(**given)

    return read


def _fitted(converter: "Converter", value: Any, kind: Any) -> Any:
    """Return `value` as a `kind`, or None if it does not fit."""
    if value is None:
        return None
    try:
        return converter.structure(value, kind)
    except (ValueError, TypeError, OverflowError, _cattrs().errors.CattrsError):
        return None


def _cattrs() -> Any:
    # Imported at its first use, since `initialize` is answered without it.
    import cattrs

    return cattrs


@cache
def _converter(*, forgiving: bool) -> "Converter":
    converter: Converter = _cattrs().Converter(detailed_validation=not forgiving)
    whole_tuple = converter.get_structure_hook(tuple[str, ...], cache_result=False)

    def array(value: Any, kind: Any) -> Any:
        members = _checked(value, list, "an array")
        if forgiving:
            fitted = (_fitted(converter, member, get_args(kind)[0]) for member in members)
            return tuple(member for member in fitted if member is not None)
        return whole_tuple(members, kind)

    def mapping(value: Any, kind: Any) -> Any:
        members = _checked(value, dict, "an object")
        each = get_args(kind)[1]
        if each is Any:
            return members
        if forgiving:
            fitted = {key: _fitted(converter, member, each) for key, member in members.items()}
            return {key: member for key, member in fitted.items() if member is not None}
        return {key: converter.structure(member, each) for key, member in members.items()}

    for kind in _KINDS:
        converter.register_structure_hook(kind, _scalar)
    converter.register_structure_hook(StrEnum, lambda value, kind: kind(value))  # or it would pass for a str
    converter.register_structure_hook_func(lambda kind: getattr(kind, "__origin__", None) is tuple, array)
    converter.register_structure_hook_func(lambda kind: getattr(kind, "__origin__", None) is dict, mapping)
    converter.register_structure_hook_func(
        lambda kind: hasattr(kind, "__metadata__"), lambda value, kind: kind.__metadata__[0](value)
    )
    read_class = partial(_lenient_class if forgiving else _strict_class, converter)
    converter.register_structure_hook_factory(attrs.has, lambda cls: read_class(cls))
    converter.register_unstructure_hook_factory(
        attrs.has, lambda cls: _cattrs().gen.make_dict_unstructure_fn(cls, converter, **_renames(cls))
    )
    return converter
