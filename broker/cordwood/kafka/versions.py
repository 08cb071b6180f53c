"""ApiVersions, which is derived from what the handlers declare."""

from cordwood.kafka.api import API_VERSIONS_KEY, APIS, Api, Call, Reply, handles
from cordwood.metadata.cache import FEATURES
from cordwood.protocol.codec import Message
from cordwood.protocol.messages import layout_of
from cordwood_client.errors import UnsupportedVersion

_LEVEL_0_SINCE = 4


@handles("api_versions", key=API_VERSIONS_KEY, versions=(0, 4), before_sign_in=True)
async def api_versions(call: Call, request: Message) -> Message:
    """Older clients cannot read a feature whose lowest level is 0 (KAFKA-17011)."""
    finalized = {name: level for name, level in call.service.features.items() if level}
    supported = [{"name": name, "min_version": 0, "max_version": level} for name, level in FEATURES.items()]
    return {
        "api_keys": advertised_apis(),
        "supported_features": supported if call.version >= _LEVEL_0_SINCE else None,
        "finalized_features_epoch": sum(finalized.values()),  # It must rise with them, on all brokers alike.
        "finalized_features": [
            {"name": name, "min_version_level": level, "max_version_level": level}
            for name, level in finalized.items()
        ],
    }


def advertised_apis() -> list[Message]:
    return [_advertised(APIS[key]) for key in sorted(APIS)]


def too_new_reply() -> Reply:
    """Version 0, which every client can read, naming the versions to try instead."""
    reply = {"error_code": UnsupportedVersion.code, "api_keys": [_advertised(APIS[API_VERSIONS_KEY])]}
    return [layout_of("api_versions", 0).write_reply(reply)]


def _advertised(api: Api) -> Message:
    # Like Kafka, list Produce v0 and refuse it: librdkafka before 2.11.1 looks for it, and otherwise sends
    # gzip, snappy and lz4 batches uncompressed (KAFKA-18659).
    oldest = 0 if api.name == "produce" else api.versions[0]
    return {"name": api.title, "api_key": api.key, "min_version": oldest, "max_version": api.versions[-1]}
