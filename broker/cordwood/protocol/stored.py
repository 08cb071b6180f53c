"""The schemas of what coordinators store and consumers exchange, with Kafka's field names."""

from collections.abc import Sequence

from cordwood.protocol.codec import Field, Message, structure
from cordwood.protocol.wire import FLEXIBLE, INT16, LEGACY, BadRequest, Reader

_NEVER = 1 << 15


class Versioned:
    """A structure that follows its version. In a key, that number is the type of the record."""

    def __init__(self, versions: range, fields: Sequence[Field], flexible_since: int = _NEVER) -> None:
        self.versions, self.fields, self._flexible_since = versions, fields, flexible_since
        self._codecs = {
            each: structure(fields, each, FLEXIBLE if each >= flexible_since else LEGACY) for each in versions
        }

    def encode(self, version: int, message: Message) -> bytes:
        return INT16.pack(version) + self._codecs[version].write(message)

    def is_type_of(self, key: bytes) -> bool:
        return len(key) >= INT16.size and INT16.unpack_from(key)[0] in self.versions

    def decode(self, data: bytes, only: int | None = None) -> tuple[int, Message]:
        """The version and the fields. With `only`, any other version raises `BadRequest`."""
        reader = Reader(memoryview(data))
        (version,) = reader.unpack(INT16)
        if version not in self.versions or only not in (None, version):
            raise BadRequest(f"it has the unknown version {version}")
        reader.flexible = version >= self._flexible_since
        return version, self._codecs[version].read(reader)

    def decode_any(self, data: bytes) -> Message:
        """For a structure whose later versions only add fields at the end."""
        version = min(max(int.from_bytes(data[:2], signed=True), 0), self.versions[-1])
        message: Message = self._codecs[version].read(Reader(memoryview(data)[INT16.size :]))
        return message


def _since(version: int) -> range:
    return range(version, _NEVER)


OFFSET_KEY = Versioned(
    range(1, 2), [Field("group", "string"), Field("topic", "string"), Field("partition", "int32")]
)
OFFSET_VALUE = Versioned(
    range(5),
    [
        Field("offset", "int64"),
        Field("leaderEpoch", "int32", versions=_since(3)),
        Field("metadata", "string"),
        Field("commitTimestamp", "int64"),
        Field("expireTimestamp", "int64", versions=range(1, 2)),
        Field("topicId", "uuid", tag=0),
    ],
    flexible_since=4,
)
_MEMBER = [
    Field("memberId", "string"),
    Field("groupInstanceId", "string", nullable=True, versions=_since(3)),
    Field("clientId", "string"),
    Field("clientHost", "string"),
    Field("rebalanceTimeout", "int32", versions=_since(1)),
    Field("sessionTimeout", "int32"),
    Field("subscription", "bytes"),
    Field("assignment", "bytes"),
]
MEMBER_FIELDS = [each.name for each in _MEMBER]
GROUP_KEY = Versioned(range(2, 3), [Field("group", "string")])
GROUP_VALUE = Versioned(
    range(5),
    [
        Field("protocolType", "string"),
        Field("generation", "int32"),
        Field("protocol", "string", nullable=True),
        Field("leader", "string", nullable=True),
        Field("currentStateTimestamp", "int64", versions=_since(2)),
        Field("members", _MEMBER, is_array=True),
    ],
    flexible_since=4,
)
_INDEXES = [Field("topic", "string"), Field("partitionIds", "int32", is_array=True)]
TRANSACTION_KEY = Versioned(range(1), [Field("transactionalId", "string")])
TRANSACTION_VALUE = Versioned(
    range(2),
    [
        Field("producerId", "int64"),
        Field("previousProducerId", "int64", tag=0),
        Field("nextProducerId", "int64", tag=1),
        Field("producerEpoch", "int16"),
        Field("nextProducerEpoch", "int16", tag=3),
        Field("transactionTimeoutMs", "int32"),
        Field("transactionStatus", "int8"),
        Field("transactionPartitions", _INDEXES, is_array=True, nullable=True),
        Field("transactionLastUpdateTimestampMs", "int64"),
        Field("transactionStartTimestampMs", "int64"),
        Field("clientTransactionVersion", "int16", tag=2),
    ],
    flexible_since=1,
)
_PARTITIONS = [Field("topic", "string"), Field("partitions", "int32", is_array=True)]
SUBSCRIPTION = Versioned(
    range(4),
    [
        Field("topics", "string", is_array=True),
        Field("userData", "bytes", nullable=True),
        Field("ownedPartitions", _PARTITIONS, is_array=True, versions=_since(1)),
        Field("generationId", "int32", versions=_since(2)),
        Field("rackId", "string", nullable=True, versions=_since(3)),
    ],
)
ASSIGNMENT = Versioned(
    range(1),
    [Field("assignedPartitions", _PARTITIONS, is_array=True), Field("userData", "bytes", nullable=True)],
)


def _group_key(record_type: int, *names: str) -> Versioned:
    return Versioned(
        range(record_type, record_type + 1), [Field(each, "string") for each in ("groupId", *names)]
    )


def _flexible(*fields: Field) -> Versioned:
    return Versioned(range(1), fields, flexible_since=0)


_BY_ID = [Field("topicId", "uuid"), Field("partitions", "int32", is_array=True)]
_WITH_EPOCHS = [*_BY_ID, Field("assignmentEpochs", "int32", is_array=True, nullable=True, tag=0)]
_CLASSIC_MEMBER = [
    Field("sessionTimeoutMs", "int32"),
    Field("supportedProtocols", [Field("name", "string"), Field("metadata", "bytes")], is_array=True),
]
# The five kinds of record of a group under the consumer protocol (KIP-848).
EPOCH_KEY, EPOCH_VALUE = (
    _group_key(3),
    _flexible(Field("epoch", "int32"), Field("metadataHash", "int64", tag=0)),
)
MEMBER_KEY = _group_key(5, "memberId")
MEMBER_VALUE = _flexible(
    Field("instanceId", "string", nullable=True),
    Field("rackId", "string", nullable=True),
    Field("clientId", "string"),
    Field("clientHost", "string"),
    Field("subscribedTopicNames", "string", is_array=True),
    Field("subscribedTopicRegex", "string", nullable=True),
    Field("rebalanceTimeoutMs", "int32"),
    Field("serverAssignor", "string", nullable=True),
    Field("classicMemberMetadata", _CLASSIC_MEMBER, nullable=True, tag=0),
)
TARGET_EPOCH_KEY = _group_key(6)
TARGET_EPOCH_VALUE = _flexible(
    Field("assignmentEpoch", "int32"), Field("assignmentTimestamp", "int64", tag=0)
)
TARGET_KEY, TARGET_VALUE = (
    _group_key(7, "memberId"),
    _flexible(Field("topicPartitions", _BY_ID, is_array=True)),
)
CURRENT_KEY = _group_key(8, "memberId")
CURRENT_VALUE = _flexible(
    Field("memberEpoch", "int32"),
    Field("previousMemberEpoch", "int32"),
    Field("state", "int8"),
    Field("assignedPartitions", _WITH_EPOCHS, is_array=True),
    Field("partitionsPendingRevocation", _WITH_EPOCHS, is_array=True),
)
CONSUMER_GROUP_RECORDS = (
    (EPOCH_KEY, EPOCH_VALUE),
    (MEMBER_KEY, MEMBER_VALUE),
    (TARGET_EPOCH_KEY, TARGET_EPOCH_VALUE),
    (TARGET_KEY, TARGET_VALUE),
    (CURRENT_KEY, CURRENT_VALUE),
)
