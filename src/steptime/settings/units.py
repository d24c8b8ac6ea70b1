"""Quantities with units, as field types that hold bytes and seconds."""

import math
import re
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainSerializer

PREFIXES = {"": 1.0} | {
    prefix + binary: float(base ** (power + 1))
    for power, prefix in enumerate("kmgtp")
    for binary, base in [("", 1000), ("i", 1024)]
}
SECONDS = {"ns": 1e-9, "us": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0}
SECONDS |= {
    word: seconds
    for short, name, seconds in [
        ("sec", "second", 1.0),
        ("min", "minute", 60.0),
        ("h", "hour", 3600.0),
        ("d", "day", 86400.0),
    ]
    for word in (short, name, f"{name}s")
}
COUNTS = {"": 1, "k": 1e3, "m": 1e6, "b": 1e9, "g": 1e9, "t": 1e12}
QUANTITY = re.compile(r"\s*([-+]?(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(.*?)\s*")


def _prefixed(unit: str, suffix_pattern: str) -> float | None:
    match = re.fullmatch(rf"([kmgtp]i?)?(?:{suffix_pattern})", unit, re.IGNORECASE)
    return PREFIXES[(match[1] or "").lower()] if match else None


def _bytes(unit: str) -> float | None:
    # "Mb" may mean bits, which nobody should have to guess.
    return None if re.fullmatch("[KMGTP]b", unit) else _prefixed(unit, "b|bytes?")


def _bytes_per_s(unit: str) -> float | None:
    if unit.islower() and re.fullmatch("[kmgt]b/s", unit):
        return None  # With no capital at all, the b says nothing.
    scale = _prefixed(unit, "(?:b|bits?|bytes?)(?:/s|ps|/sec)")
    in_bits = "bit" in unit.lower() or re.search("b(/|ps)|BPS", unit)
    return scale / 8 if scale and in_bits else scale


def _parser(
    scale_of: Callable[[str], float | None], examples: str
) -> Callable[[Any], float]:
    def parse(value: Any) -> float:
        match = QUANTITY.fullmatch(str(value))
        if match and not match[2]:
            if float(match[1]) == 0:
                return 0.0
            raise ValueError(f"{value} needs a unit, as in {examples}")
        scale = match and scale_of(match[2])
        if not match or not scale or not math.isfinite(float(match[1]) * scale):
            raise ValueError(
                f"cannot tell what {value!r} means; write it as {examples}"
            )
        return float(match[1]) * scale

    return parse


parse_size_bytes = _parser(_bytes, "256 MiB or 80 GB")
parse_bandwidth = _parser(_bytes_per_s, "400 Gb/s (bits) or 50 GB/s (bytes)")
parse_duration_s = _parser(
    lambda unit: SECONDS.get(unit.casefold()), "3 us, 1.5 ms or 30 days"
)
parse_flop_rate = _parser(lambda unit: _prefixed(unit, "flops?(?:/s)?"), "989 TFLOP/s")


def parse_tokens(value: Any) -> float:
    match = QUANTITY.fullmatch(str(value))
    if not match or match[2].casefold() not in COUNTS:
        raise ValueError(
            f"cannot tell what {value!r} means; write it as 15T, 300B or 1e12"
        )
    return float(match[1]) * COUNTS[match[2].casefold()]


def _written_in(unit: str) -> PlainSerializer:
    """Settings are stored as text that reads back as the same value."""
    return PlainSerializer(lambda value: f"{value!r} {unit}", return_type=str)


Bytes = Annotated[
    int,
    Field(ge=0, le=2**53),
    BeforeValidator(lambda value: round(parse_size_bytes(value))),
    _written_in("B"),
]
Bandwidth = Annotated[
    float, Field(gt=0), BeforeValidator(parse_bandwidth), _written_in("B/s")
]
Duration = Annotated[
    float, Field(ge=0), BeforeValidator(parse_duration_s), _written_in("s")
]
FlopRate = Annotated[
    float, Field(gt=0), BeforeValidator(parse_flop_rate), _written_in("FLOP/s")
]
Tokens = Annotated[float, Field(ge=1, le=1e21), BeforeValidator(parse_tokens)]
