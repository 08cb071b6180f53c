"""Typed errors, shared by the broker and the client. Each carries Kafka's code and name for it."""

from collections.abc import Sequence
from typing import ClassVar

_BY_NAME: dict[str, type["CordwoodError"]] = {}


class CordwoodError(Exception):
    """The base of every error that Cordwood raises. Its text names the cause and the remedy."""

    code: ClassVar[int] = -1
    name: ClassVar[str] = "UNKNOWN_SERVER_ERROR"
    retriable: ClassVar[bool] = False
    """Whether the same request may succeed later, unchanged."""
    record_errors: Sequence[tuple[int, str]] = ()
    """In the broker, for a refused batch: the place of each bad record in it, and its flaw (KIP-467)."""

    def __init_subclass__(cls, code: int | None = None, name: str = "", retriable: bool = False) -> None:
        if code is not None:
            cls.code, cls.name, cls.retriable = code, name, retriable
            _BY_NAME[name] = cls


def error_named(name: str, message: str) -> CordwoodError:
    """Rebuild an error from a reply. A name from a newer broker gives the base class."""
    return _BY_NAME.get(name, CordwoodError)(message)


class UnknownServerError(CordwoodError, code=-1, name="UNKNOWN_SERVER_ERROR"):
    """The broker failed in a way that it did not expect; its log has the details."""


class OffsetOutOfRange(CordwoodError, code=1, name="OFFSET_OUT_OF_RANGE"):
    """The offset is before the start of the log or past its end."""


class CorruptMessage(CordwoodError, code=2, name="CORRUPT_MESSAGE"):
    """A batch failed its checksum, on the way in or on the broker's disk."""


class UnknownTopicOrPartition(CordwoodError, code=3, name="UNKNOWN_TOPIC_OR_PARTITION"):
    """The topic or the partition does not exist."""


class LeaderNotAvailable(CordwoodError, code=5, name="LEADER_NOT_AVAILABLE", retriable=True):
    """The partition has no leader at the moment."""


class NotLeaderOrFollower(CordwoodError, code=6, name="NOT_LEADER_OR_FOLLOWER", retriable=True):
    """Another broker leads the partition."""


class RequestTimedOut(CordwoodError, code=7, name="REQUEST_TIMED_OUT", retriable=True):
    """No answer came in time. The request may still take effect."""


class BrokerNotAvailable(CordwoodError, code=8, name="BROKER_NOT_AVAILABLE", retriable=True):
    """No broker could be reached, so nothing was sent."""


class MessageTooLarge(CordwoodError, code=10, name="MESSAGE_TOO_LARGE"):
    """A batch or a request is over a size limit."""


class OffsetMetadataTooLarge(CordwoodError, code=12, name="OFFSET_METADATA_TOO_LARGE"):
    """The text committed with an offset is over the limit."""


class NetworkError(CordwoodError, code=13, name="NETWORK_EXCEPTION", retriable=True):
    """The connection broke before the answer came. The request may have taken effect."""


class CoordinatorLoadInProgress(CordwoodError, code=14, name="COORDINATOR_LOAD_IN_PROGRESS", retriable=True):
    """The coordinator is still reading its log."""


class CoordinatorNotAvailable(CordwoodError, code=15, name="COORDINATOR_NOT_AVAILABLE", retriable=True):
    """The group or transactional id has no coordinator at the moment."""


class NotCoordinator(CordwoodError, code=16, name="NOT_COORDINATOR", retriable=True):
    """Another broker coordinates the group or transactional id."""


class InvalidTopic(CordwoodError, code=17, name="INVALID_TOPIC_EXCEPTION"):
    """The topic name is not legal, or the topic does not allow the operation."""


class RecordListTooLarge(CordwoodError, code=18, name="RECORD_LIST_TOO_LARGE"):
    """The batch is larger than a whole segment."""


class NotEnoughReplicas(CordwoodError, code=19, name="NOT_ENOUGH_REPLICAS", retriable=True):
    """Fewer replicas are in sync than `min.insync.replicas`; nothing was written."""


class NotEnoughReplicasAfterAppend(
    CordwoodError, code=20, name="NOT_ENOUGH_REPLICAS_AFTER_APPEND", retriable=True
):
    """The batch was written, but too few replicas are in sync to acknowledge it."""


class InvalidRequiredAcks(CordwoodError, code=21, name="INVALID_REQUIRED_ACKS"):
    """`acks` is not 0, 1 or all."""


class IllegalGeneration(CordwoodError, code=22, name="ILLEGAL_GENERATION"):
    """The group has rebalanced since this member joined."""


class InconsistentGroupProtocol(CordwoodError, code=23, name="INCONSISTENT_GROUP_PROTOCOL"):
    """The member shares no assignment strategy with the rest of its group."""


class InvalidGroupId(CordwoodError, code=24, name="INVALID_GROUP_ID"):
    """The group id is empty or too long."""


class UnknownMemberId(CordwoodError, code=25, name="UNKNOWN_MEMBER_ID"):
    """The group does not know this member."""


class InvalidSessionTimeout(CordwoodError, code=26, name="INVALID_SESSION_TIMEOUT"):
    """The session timeout is outside the broker's bounds."""


class RebalanceInProgress(CordwoodError, code=27, name="REBALANCE_IN_PROGRESS"):
    """The group is rebalancing, and the member must join again."""


class InvalidCommitOffsetSize(CordwoodError, code=28, name="INVALID_COMMIT_OFFSET_SIZE"):
    """The commit is too large to store."""


class InvalidTimestamp(CordwoodError, code=32, name="INVALID_TIMESTAMP"):
    """A record's timestamp is outside the range that the topic accepts."""


class UnsupportedVersion(CordwoodError, code=35, name="UNSUPPORTED_VERSION"):
    """The broker does not support the request, or this version of it."""


class TopicAlreadyExists(CordwoodError, code=36, name="TOPIC_ALREADY_EXISTS"):
    """A topic with that name exists."""


class InvalidPartitions(CordwoodError, code=37, name="INVALID_PARTITIONS"):
    """The partition count cannot be used."""


class InvalidReplicationFactor(CordwoodError, code=38, name="INVALID_REPLICATION_FACTOR"):
    """The replication factor cannot be met."""


class InvalidReplicaAssignment(CordwoodError, code=39, name="INVALID_REPLICA_ASSIGNMENT"):
    """The replica assignment cannot be used."""


class InvalidConfig(CordwoodError, code=40, name="INVALID_CONFIG"):
    """A setting is unknown, or its value is not accepted."""


class InvalidRequest(CordwoodError, code=42, name="INVALID_REQUEST"):
    """The request is malformed."""


class PolicyViolation(CordwoodError, code=44, name="POLICY_VIOLATION"):
    """The topic's settings forbid the operation."""


class OutOfOrderSequenceNumber(CordwoodError, code=45, name="OUT_OF_ORDER_SEQUENCE_NUMBER"):
    """An idempotent producer skipped a sequence number, or repeated an old one."""


class InvalidProducerEpoch(CordwoodError, code=47, name="INVALID_PRODUCER_EPOCH"):
    """A newer epoch of this producer has written since."""


class InvalidTxnState(CordwoodError, code=48, name="INVALID_TXN_STATE"):
    """The request does not fit the state of the transaction, or there is none."""


class InvalidProducerIdMapping(CordwoodError, code=49, name="INVALID_PRODUCER_ID_MAPPING"):
    """The transactional id has expired, or belongs to another producer id."""


class InvalidTransactionTimeout(CordwoodError, code=50, name="INVALID_TRANSACTION_TIMEOUT"):
    """`transaction.timeout.ms` is outside the broker's bounds."""


class ConcurrentTransactions(CordwoodError, code=51, name="CONCURRENT_TRANSACTIONS", retriable=True):
    """The last transaction is still being ended."""


class TransactionCoordinatorFenced(CordwoodError, code=52, name="TRANSACTION_COORDINATOR_FENCED"):
    """A marker came from a coordinator that has been replaced."""


class OperationNotAttempted(CordwoodError, code=55, name="OPERATION_NOT_ATTEMPTED"):
    """Another part of the same request was refused."""


class StorageError(CordwoodError, code=56, name="KAFKA_STORAGE_ERROR", retriable=True):
    """The broker's disk failed or is full."""


class NonEmptyGroup(CordwoodError, code=68, name="NON_EMPTY_GROUP"):
    """The group still has members."""


class GroupIdNotFound(CordwoodError, code=69, name="GROUP_ID_NOT_FOUND"):
    """The group does not exist."""


class TopicDeletionDisabled(CordwoodError, code=73, name="TOPIC_DELETION_DISABLED"):
    """The broker has `delete.topic.enable=false`."""


class FencedLeaderEpoch(CordwoodError, code=74, name="FENCED_LEADER_EPOCH", retriable=True):
    """The request names an older leader epoch than the broker's."""


class UnknownLeaderEpoch(CordwoodError, code=75, name="UNKNOWN_LEADER_EPOCH", retriable=True):
    """The request names a newer leader epoch than the broker's."""


class UnsupportedCompressionType(CordwoodError, code=76, name="UNSUPPORTED_COMPRESSION_TYPE"):
    """The compression codec is not known."""


class OffsetNotAvailable(CordwoodError, code=78, name="OFFSET_NOT_AVAILABLE", retriable=True):
    """A new leader does not know the end of the log yet."""


class MemberIdRequired(CordwoodError, code=79, name="MEMBER_ID_REQUIRED"):
    """The member must join again, with the id that it was given."""


class GroupMaxSizeReached(CordwoodError, code=81, name="GROUP_MAX_SIZE_REACHED"):
    """The group is full."""


class FencedInstanceId(CordwoodError, code=82, name="FENCED_INSTANCE_ID"):
    """Another member has taken over this `group.instance.id`."""


class GroupSubscribedToTopic(CordwoodError, code=86, name="GROUP_SUBSCRIBED_TO_TOPIC"):
    """The group is still reading the topic."""


class InvalidRecord(CordwoodError, code=87, name="INVALID_RECORD"):
    """A record or its batch breaks the rules of the format or of the topic."""


class UnstableOffsetCommit(CordwoodError, code=88, name="UNSTABLE_OFFSET_COMMIT", retriable=True):
    """An open transaction may yet change the group's offset."""


class ProducerFenced(CordwoodError, code=90, name="PRODUCER_FENCED"):
    """Another producer has taken over the transactional id, or the transaction timed out."""


class UnknownTopicId(CordwoodError, code=100, name="UNKNOWN_TOPIC_ID"):
    """No topic has that id."""


class TransactionalIdNotFound(CordwoodError, code=105, name="TRANSACTIONAL_ID_NOT_FOUND"):
    """The coordinator does not know the transactional id."""


class TopicAuthorizationFailed(CordwoodError, code=29, name="TOPIC_AUTHORIZATION_FAILED"):
    """The user's role does not allow this on a topic."""


class GroupAuthorizationFailed(CordwoodError, code=30, name="GROUP_AUTHORIZATION_FAILED"):
    """The user's role does not allow this on a group."""


class ClusterAuthorizationFailed(CordwoodError, code=31, name="CLUSTER_AUTHORIZATION_FAILED"):
    """The user's role, or where the request came from, does not allow this."""


class UnsupportedSaslMechanism(CordwoodError, code=33, name="UNSUPPORTED_SASL_MECHANISM"):
    """The broker does not offer that way of signing in."""


class IllegalSaslState(CordwoodError, code=34, name="ILLEGAL_SASL_STATE"):
    """A step of signing in came out of turn."""


class TransactionalIdAuthorizationFailed(
    CordwoodError, code=53, name="TRANSACTIONAL_ID_AUTHORIZATION_FAILED"
):
    """The user's role does not allow transactions."""


class SaslAuthenticationFailed(CordwoodError, code=58, name="SASL_AUTHENTICATION_FAILED"):
    """The user name or the password is missing or wrong."""


class SecurityDisabled(CordwoodError, code=54, name="SECURITY_DISABLED"):
    """The broker has no authorizer, and so no access lists."""


class PreferredLeaderNotAvailable(
    CordwoodError, code=80, name="PREFERRED_LEADER_NOT_AVAILABLE", retriable=True
):
    """The partition's first replica is away or behind."""


class EligibleLeadersNotAvailable(
    CordwoodError, code=83, name="ELIGIBLE_LEADERS_NOT_AVAILABLE", retriable=True
):
    """No replica of the partition is running."""


class ElectionNotNeeded(CordwoodError, code=84, name="ELECTION_NOT_NEEDED"):
    """The partition already has the leader that was asked for."""


class NoReassignmentInProgress(CordwoodError, code=85, name="NO_REASSIGNMENT_IN_PROGRESS"):
    """The partition's replicas are not being moved."""


class ReassignmentInProgress(CordwoodError, code=60, name="REASSIGNMENT_IN_PROGRESS"):
    """Replicas are being moved already."""


class ThrottlingQuotaExceeded(CordwoodError, code=89, name="THROTTLING_QUOTA_EXCEEDED", retriable=True):
    """The client is far over its quota."""


class ResourceNotFound(CordwoodError, code=91, name="RESOURCE_NOT_FOUND"):
    """There is no such user or credential."""


class DuplicateResource(CordwoodError, code=92, name="DUPLICATE_RESOURCE"):
    """A request names the same thing twice."""


class UnacceptableCredential(CordwoodError, code=93, name="UNACCEPTABLE_CREDENTIAL"):
    """A user's name or password hash is out of bounds."""


class FencedMemberEpoch(CordwoodError, code=110, name="FENCED_MEMBER_EPOCH"):
    """The member has missed a change. It must give up its partitions and join again."""


class UnreleasedInstanceId(CordwoodError, code=111, name="UNRELEASED_INSTANCE_ID"):
    """Another running member has this `group.instance.id`."""


class UnsupportedAssignor(CordwoodError, code=112, name="UNSUPPORTED_ASSIGNOR"):
    """The broker has no assignor of that name."""


class StaleMemberEpoch(CordwoodError, code=113, name="STALE_MEMBER_EPOCH"):
    """The member's epoch has moved on. It learns the new one with its next heartbeat."""


class TransactionAbortable(CordwoodError, code=120, name="TRANSACTION_ABORTABLE"):
    """The write belongs to no open transaction. Abort, and begin another."""


class InvalidRegularExpression(CordwoodError, code=128, name="INVALID_REGULAR_EXPRESSION"):
    """A pattern is not in RE2's syntax."""
