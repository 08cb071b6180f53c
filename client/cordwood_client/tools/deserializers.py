"""The console consumer's stand-ins for the deserializers that ship with Kafka."""

import array
import math
import struct
from collections.abc import Callable
from decimal import Decimal
from functools import partial

from cordwood_client.errors import InvalidConfig, InvalidRecord
from cordwood_client.tools.arguments import notice

Deserializer = Callable[[bytes], bytes]

_NUMBER_LAYOUTS = {"Short": ">h", "Integer": ">i", "Long": ">q", "Float": ">f", "Double": ">d"}
_AS_STORED = ("String", "ByteArray", "ByteBuffer", "Bytes", "UUID")


def deserializer_for(java_class: str | None) -> Deserializer | None:
    """What to do to the bytes before printing them; None if nothing."""
    kind = "String" if java_class is None else java_class.rpartition(".")[2].removesuffix("Deserializer")
    if kind in _AS_STORED:
        return None
    if kind in _NUMBER_LAYOUTS:
        return partial(_number, kind)
    if kind in _OTHERS:
        return _OTHERS[kind]
    if java_class and ships_with_kafka(java_class):
        notice(f"Note: {java_class} has no effect in Cordwood; the bytes are printed as they are stored.")
        return None
    known = ", ".join(f"{name}Deserializer" for name in (*_AS_STORED, *_NUMBER_LAYOUTS, *_OTHERS))
    raise InvalidConfig(f"Cannot load the Java class {java_class}. These are built in: {known}.")


def ships_with_kafka(java_class: str) -> bool:
    return java_class.startswith(("org.apache.kafka.", "kafka."))


def _boolean(data: bytes) -> bytes:
    if data not in (b"\0", b"\1"):
        raise InvalidRecord("The data received by BooleanDeserializer is not one byte, 0 or 1")
    return b"true" if data[0] else b"false"


def _void(_: bytes) -> bytes:
    raise InvalidRecord("Data should be null for a VoidDeserializer")


_OTHERS: dict[str, Deserializer] = {"Boolean": _boolean, "Void": _void}


def _number(kind: str, data: bytes) -> bytes:
    layout = _NUMBER_LAYOUTS[kind]
    if len(data) != struct.calcsize(layout):
        raise InvalidRecord(f"Size of data received by {kind}Deserializer is not {struct.calcsize(layout)}")
    (number,) = struct.unpack(layout, data)
    return (str(number) if isinstance(number, int) else _as_java_prints(number, layout)).encode()


def _as_java_prints(number: float, layout: str) -> str:
    if not math.isfinite(number):
        return str(Decimal(number))
    text = repr(number)
    if layout == ">f":  # The fewest digits that still identify the 32-bit value.
        candidates = (f"{number:.{digits}g}" for digits in range(1, 10))
        text = next(each for each in candidates if array.array("f", [float(each)])[0] == number)
    if number == 0 or 1e-3 <= abs(number) < 1e7:
        return repr(float(text))
    mantissa, _, exponent = f"{Decimal(text).normalize():E}".partition("E")
    return f"{mantissa if '.' in mantissa else mantissa + '.0'}E{int(exponent)}"
