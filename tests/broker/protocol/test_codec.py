"""What no request that Cordwood serves uses yet, held against kio's own writer."""

import io
from datetime import timedelta

from kio.schema.alter_client_quotas.v1.request import AlterClientQuotasRequest, EntryData, OpData
from kio.schema.api_versions.v3.response import ApiVersionsResponse, SupportedFeatureKey
from kio.schema.errors import ErrorCode
from kio.serial import entity_writer

from cordwood.protocol.messages import codec_of
from cordwood.protocol.wire import Reader


def there_and_back(entity):
    entity_writer(type(entity))(written := io.BytesIO(), entity)
    reader, codec = Reader(written.getbuffer()), codec_of(type(entity))
    reader.flexible = True
    message = codec.read(reader)
    assert codec.write(message) == written.getvalue()
    return message


def test_float64():
    entry = EntryData(entity=(), ops=(OpData(key="rate", value=1.5, remove=False),))
    message = there_and_back(AlterClientQuotasRequest(entries=(entry,), validate_only=False))
    assert message["entries"][0]["ops"][0]["value"] == 1.5


def test_tagged_fields_are_kept_and_those_not_sent_are_absent():
    message = there_and_back(
        ApiVersionsResponse(
            error_code=ErrorCode.none,
            api_keys=(),
            throttle_time=timedelta(0),
            supported_features=(SupportedFeatureKey(name="group.version", min_version=0, max_version=1),),
            finalized_features_epoch=7,
        )
    )
    assert message["supported_features"] == [{"name": "group.version", "min_version": 0, "max_version": 1}]
    assert message["finalized_features_epoch"] == 7
    assert "finalized_features" not in message
