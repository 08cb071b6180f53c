"""What is fuzzed. Each module has `seeds()`, which yields sound inputs, and `check(data)`.

`check` raises if the parser lets out anything but its own typed error, or breaks a round trip.
No module needs atheris, so the test suite runs them too.
"""

from importlib import import_module
from types import ModuleType

TARGETS = {
    "kernel": ("cordwood.records",),
    "compression": ("cordwood.records.codecs", "cordwood.records.framing"),
    "kafka_frames": ("cordwood.kafka.frames",),
    "kafka_requests": tuple(f"cordwood.kafka.{name}" for name in ("wire", "messages", "produce", "fetch")),
    "group_records": tuple(f"cordwood.groups.{name}" for name in ("wire", "stored", "consumer_protocol")),
    "http_bodies": (
        "cordwood.records",
        *(f"cordwood.http.{name}" for name in ("decoding", "bodies", "produce")),
    ),
    "log_files": ("cordwood.storage",),
    "ledger_files": ("cordwood.storage",),
    "properties": ("cordwood.config", "cordwood_client.properties", "cordwood_client.settings"),
    "offset_files": ("cordwood_client.tools.delete_records", "cordwood_client.tools.offset_plan"),
    "users_file": ("cordwood.service.access",),
    "scram": ("cordwood.service.access",),
}
"""Each target, and the modules whose branches guide the fuzzer."""
SANITIZED = ("kernel", "http_bodies")
"""These run on a kernel built with AddressSanitizer and UBSan."""


def load(name: str) -> ModuleType:
    return import_module(f"{__name__}.{name}")
