"""Codecs for immutable values. Each is stored as a tag and the simpler values from which it is rebuilt."""

import collections
import datetime
import decimal
import fractions
import functools
import pathlib
import zoneinfo
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from neurosim.core.util.validation import validate_int


class Codec(NamedTuple):
    cls: type
    encode: Callable[[Any], Any]
    decode: Callable[..., Any]


def _create_text_codec(
    cls: Any, parse: Callable[[str], Any] | None = None, format_value: Callable[[Any], str] = str
) -> Codec:
    return Codec(cls, lambda value: (format_value(value),), parse or cls)


def _encode_datetime(value: datetime.datetime) -> tuple[str, ...]:
    """The zone's name is stored too, since a UTC offset alone loses the daylight saving rules."""
    zone = value.tzinfo.key if isinstance(value.tzinfo, zoneinfo.ZoneInfo) else None
    return (str(value), zone) if zone else (str(value),)


def _decode_datetime(text: str, zone: str | None = None) -> datetime.datetime:
    value = datetime.datetime.fromisoformat(text)
    return value.astimezone(zoneinfo.ZoneInfo(zone)) if zone else value


CODECS = {
    "tuple": Codec(tuple, tuple, lambda *items: items),
    "frozenset": Codec(frozenset, tuple, lambda *items: frozenset(items)),
    "float": _create_text_codec(float),  # JSON has no NaN or infinity.
    "complex": Codec(complex, lambda z: (z.real, z.imag), complex),
    "bytes": _create_text_codec(bytes, bytes.fromhex, bytes.hex),
    "range": Codec(range, lambda r: (r.start, r.stop, r.step), range),
    "slice": Codec(slice, lambda s: (s.start, s.stop, s.step), slice),
    "fraction": _create_text_codec(fractions.Fraction),
    "decimal": _create_text_codec(decimal.Decimal),
    "path": _create_text_codec(type(pathlib.Path())),
    "date": _create_text_codec(datetime.date, datetime.date.fromisoformat),
    "datetime": Codec(datetime.datetime, _encode_datetime, _decode_datetime),
    "timedelta": Codec(datetime.timedelta, lambda t: (t.days, t.seconds, t.microseconds), datetime.timedelta),
    "partial": Codec(
        functools.partial,
        lambda p: (p.func, p.args, tuple(p.keywords.items())),
        lambda function, args, keywords: functools.partial(function, *args, **dict(keywords)),
    ),
}
TAGS = {codec.cls: tag for tag, codec in CODECS.items()}

#: The mutable containers, which preserve their identity.
CONTAINERS: dict[str, Any] = {
    "list": list,
    "set": set,
    "deque": collections.deque,
    "dict": dict,
    "ordered dict": collections.OrderedDict,
    "default dict": collections.defaultdict,
    "counter": collections.Counter,
}
CONTAINER_TAGS = {cls: tag for tag, cls in CONTAINERS.items()}
#: The default factories that are allowed without the allow-list.
FACTORIES = {cls.__name__: cls for cls in (list, set, dict)}

BIT_GENERATORS = {name: getattr(np.random, name) for name in ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")}


def validate_generator_state(state: Mapping[str, Any]) -> Mapping[str, Any]:
    """NumPy doesn't check a generator's index into its buffer, so a corrupt one would read out of bounds."""
    for position, size in (state["state"].get("pos", 0), 624), (state.get("buffer_pos", 0), 4):
        if validate_int("a generator's position", position) > size:
            raise ValueError(f"a generator's position {position} is outside its buffer of size {size}")
    return state
