"""Numbers with no unit, as field types."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field


def _refuse_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false")
    return value


Index = Annotated[int, Field(ge=0, lt=2**31), BeforeValidator(_refuse_boolean)]
Count = Annotated[int, Field(gt=0, lt=2**31), BeforeValidator(_refuse_boolean)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0, le=1e12), BeforeValidator(_refuse_boolean)]
Amount = Annotated[float, Field(ge=0, le=1e12), BeforeValidator(_refuse_boolean)]
Efficiency = Annotated[float, Field(gt=0, le=1)]
