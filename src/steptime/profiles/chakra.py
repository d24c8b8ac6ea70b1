"""Chakra execution traces: protobuf messages, each after its length."""

import io
from collections.abc import Iterator
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf import descriptor_pool, message_factory, proto
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError

from steptime import limits
from steptime.errors import InputError
from steptime.files.plain import read_bytes

# An attribute has one of these, under the odd numbers from 3. Its lists are not needed.
SCALARS = [
    *(Field.TYPE_DOUBLE, Field.TYPE_FLOAT, Field.TYPE_INT32, Field.TYPE_INT64),
    *(Field.TYPE_UINT32, Field.TYPE_UINT64, Field.TYPE_SINT32, Field.TYPE_SINT64),
    *(Field.TYPE_FIXED32, Field.TYPE_FIXED64, Field.TYPE_SFIXED32, Field.TYPE_SFIXED64),
    *(Field.TYPE_BOOL, Field.TYPE_STRING),
]
# The fields that are read: name, number, type, and whether it repeats.
MESSAGES: dict[str, list[tuple[str, int, Any, bool]]] = {
    "Metadata": [("version", 1, Field.TYPE_STRING, False)],
    "Attribute": [
        ("name", 1, Field.TYPE_STRING, False),
        *((f"value{at}", 3 + 2 * at, kind, False) for at, kind in enumerate(SCALARS)),
    ],
    "Inputs": [("values", 1, Field.TYPE_STRING, False)],
    "Node": [
        ("id", 1, Field.TYPE_UINT64, False),
        ("name", 2, Field.TYPE_STRING, False),
        ("type", 3, Field.TYPE_INT32, False),
        ("ctrl_deps", 4, Field.TYPE_UINT64, True),
        ("data_deps", 5, Field.TYPE_UINT64, True),
        ("duration_micros", 7, Field.TYPE_UINT64, False),
        ("inputs", 8, "Inputs", False),
        ("attr", 10, "Attribute", True),
    ],
}


class NodeType(IntEnum):
    INVALID = 0
    METADATA = 1
    LOAD = 2
    STORE = 3
    COMPUTE = 4
    SEND = 5
    RECEIVE = 6
    COLLECTIVE = 7


class ChakraNode(NamedTuple):
    id: int
    name: str
    type: int
    control: list[int]
    data: list[int]
    duration_us: int
    inputs: str
    attributes: dict[str, Any]


@cache
def message_classes() -> dict[str, Any]:
    file = FileDescriptorProto(name="chakra.proto", syntax="proto2")
    for title, fields in MESSAGES.items():
        message = file.message_type.add(name=title)
        for name, number, kind, repeats in fields:
            label = Field.LABEL_REPEATED if repeats else Field.LABEL_OPTIONAL
            typed: dict[str, Any] = {
                "type_name" if isinstance(kind, str) else "type": kind
            }
            message.field.add(name=name, number=number, label=label, **typed)
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


def read_chakra(path: Path) -> Iterator[ChakraNode]:
    content, classes = read_bytes(path, limits.TRACE_BYTES), message_classes()
    stream, start = io.BytesIO(content), 0
    try:
        proto.parse_length_prefixed(classes["Metadata"], stream)
        while (start := stream.tell()) < len(content):
            node: Any = proto.parse_length_prefixed(classes["Node"], stream)
            yield ChakraNode(
                node.id,
                _text(node.name),
                node.type,
                list(node.ctrl_deps),
                list(node.data_deps),
                node.duration_micros,
                _text(node.inputs.values),
                {
                    each.name: value
                    for each in node.attr
                    for field, value in each.ListFields()
                    if field.name != "name"
                },
            )
    except (DecodeError, ValueError, OverflowError):
        raise InputError(
            f"{path}: byte {start}: not a whole Chakra message; copy or convert it again"
        ) from None


def _text(value: str | bytes) -> str:
    """protobuf gives bytes for a string that is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="replace")
