"""What a topic's settings ask of a client's batch."""

from cordwood.config import TopicConfig
from cordwood.records import AdmissionRules, Codec


def admission_rules(label: str, config: TopicConfig) -> AdmissionRules:
    return AdmissionRules(
        partition=label,
        max_message_bytes=config.max_message_bytes,
        require_keys=config.compact and config.needs_keys,
        log_append_time=config.log_append_time,
        before_max_ms=config.message_timestamp_before_max_ms,
        after_max_ms=config.message_timestamp_after_max_ms,
        codec=None if config.compression_type == "producer" else Codec.named(config.compression_type),
        level=config.compression_level,
    )
