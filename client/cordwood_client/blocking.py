"""The client for code that does not use asyncio. Each class runs its asyncio twin on a thread."""

import functools
import time
import weakref
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from cordwood_client.admin import admin
from cordwood_client.client import Client, Servers
from cordwood_client.consumer import consumer
from cordwood_client.local_errors import IllegalState
from cordwood_client.loop_thread import LoopThread
from cordwood_client.model import GroupMetadata, Record, TopicPartition
from cordwood_client.producer import producer
from cordwood_client.producer.accumulator import Data, Headers
from cordwood_client.producer.batches import Delivery
from cordwood_client.settings import Properties

__all__ = ["Admin", "Consumer", "Producer"]

P = ParamSpec("P")
T = TypeVar("T")
Twin = TypeVar("Twin", bound=Client)
Twin_co = TypeVar("Twin_co", bound=Client, covariant=True)


class _Blocking(Generic[Twin_co]):
    def __init__(self, twin: Twin_co) -> None:
        self._twin = twin
        self._thread = LoopThread(twin._abandon)
        weakref.finalize(self, self._thread.stop)  # Also at exit, for a client that was never closed.

    def close(self) -> None:
        """Release the connections and the thread. Closing again does nothing."""
        self._finish(self._twin.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._finish(lambda: self._twin.__aexit__(*exc_info))

    def _finish(self, close: Callable[[], Coroutine[Any, Any, None]]) -> None:
        try:
            if not self._thread.stopped:
                self._thread.run(close())
        finally:
            self._thread.stop()


def _blocking(
    method: Callable[Concatenate[Twin, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[_Blocking[Twin], P], T]:
    """The blocking form of an asyncio method, with its signature and documentation."""

    @functools.wraps(method)
    def call(self: _Blocking[Twin], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._thread.run(method(self._twin, *args, **kwargs))

    return call


class Admin(_Blocking[admin.Admin]):
    """Administers a broker or a cluster. The broker's warnings are logged on `cordwood_client`."""

    def __init__(self, bootstrap_servers: Servers = None, config: Properties | None = None) -> None:
        super().__init__(admin.Admin(bootstrap_servers, config))

    brokers = _blocking(admin.Admin.brokers)
    list_topics = _blocking(admin.Admin.list_topics)
    describe_topics = _blocking(admin.Admin.describe_topics)
    describe_topic = _blocking(admin.Admin.describe_topic)
    create_topic = _blocking(admin.Admin.create_topic)
    add_partitions = _blocking(admin.Admin.add_partitions)
    delete_topic = _blocking(admin.Admin.delete_topic)
    topic_config = _blocking(admin.Admin.topic_config)
    describe_topic_config = _blocking(admin.Admin.describe_topic_config)
    describe_broker_config = _blocking(admin.Admin.describe_broker_config)
    alter_topic_config = _blocking(admin.Admin.alter_topic_config)
    alter_broker_config = _blocking(admin.Admin.alter_broker_config)
    offset = _blocking(admin.Admin.offset)
    delete_records = _blocking(admin.Admin.delete_records)
    clean = _blocking(admin.Admin.clean)
    log_dir = _blocking(admin.Admin.log_dir)
    add_fault = _blocking(admin.Admin.add_fault)
    list_faults = _blocking(admin.Admin.list_faults)
    clear_faults = _blocking(admin.Admin.clear_faults)
    list_requests = _blocking(admin.Admin.list_requests)
    list_groups = _blocking(admin.Admin.list_groups)
    describe_group = _blocking(admin.Admin.describe_group)
    delete_group = _blocking(admin.Admin.delete_group)
    group_offsets = _blocking(admin.Admin.group_offsets)
    alter_group_offsets = _blocking(admin.Admin.alter_group_offsets)
    delete_group_offsets = _blocking(admin.Admin.delete_group_offsets)
    audit = _blocking(admin.Admin.audit)
    explain = _blocking(admin.Admin.explain)
    dry_run_topic_config = _blocking(admin.Admin.dry_run_topic_config)
    dry_run_broker_config = _blocking(admin.Admin.dry_run_broker_config)
    dry_run_delete_topic = _blocking(admin.Admin.dry_run_delete_topic)
    dry_run_delete_records = _blocking(admin.Admin.dry_run_delete_records)
    erase = _blocking(admin.Admin.erase)
    undo = _blocking(admin.Admin.undo)
    list_undoable = _blocking(admin.Admin.list_undoable)
    discard_undoable = _blocking(admin.Admin.discard_undoable)
    list_acls = _blocking(admin.Admin.list_acls)
    create_acls = _blocking(admin.Admin.create_acls)
    delete_acls = _blocking(admin.Admin.delete_acls)
    list_users = _blocking(admin.Admin.list_users)
    set_password = _blocking(admin.Admin.set_password)
    delete_user = _blocking(admin.Admin.delete_user)
    list_quotas = _blocking(admin.Admin.list_quotas)
    alter_quotas = _blocking(admin.Admin.alter_quotas)
    groups_with_config = _blocking(admin.Admin.groups_with_config)
    describe_group_config = _blocking(admin.Admin.describe_group_config)
    alter_group_config = _blocking(admin.Admin.alter_group_config)
    elect_leaders = _blocking(admin.Admin.elect_leaders)
    describe_brokers = _blocking(admin.Admin.describe_brokers)
    drain_broker = _blocking(admin.Admin.drain_broker)
    cancel_drain = _blocking(admin.Admin.cancel_drain)
    balance_brokers = _blocking(admin.Admin.balance_brokers)
    propose_reassignment = _blocking(admin.Admin.propose_reassignment)
    reassign_partitions = _blocking(admin.Admin.reassign_partitions)
    list_reassignments = _blocking(admin.Admin.list_reassignments)
    snapshot_topics = _blocking(admin.Admin.snapshot_topics)
    read_batches = _blocking(admin.Admin.read_batches)
    compare_batches = _blocking(admin.Admin.compare_batches)
    begin_restore = _blocking(admin.Admin.begin_restore)
    restore_batches = _blocking(admin.Admin.restore_batches)
    finish_restore = _blocking(admin.Admin.finish_restore)
    abort_restore = _blocking(admin.Admin.abort_restore)
    api_versions = _blocking(admin.Admin.api_versions)
    list_transactions = _blocking(admin.Admin.list_transactions)
    describe_transaction = _blocking(admin.Admin.describe_transaction)
    terminate_transaction = _blocking(admin.Admin.terminate_transaction)
    describe_producers = _blocking(admin.Admin.describe_producers)
    abort_transaction = _blocking(admin.Admin.abort_transaction)
    history = _blocking(admin.Admin.history)
    clock = _blocking(admin.Admin.clock)
    advance_clock = _blocking(admin.Admin.advance_clock)


class Producer(_Blocking[producer.Producer]):
    """Batches records and sends them in the background. Threads may share one."""

    def __init__(self, bootstrap_servers: Servers = None, config: Properties | None = None) -> None:
        super().__init__(producer.Producer(bootstrap_servers, config))
        # Crossing to the loop's thread costs fifty times what queueing a record does.
        self._append = self._twin._accumulator.append

    def send(
        self,
        topic: str,
        value: Data = None,
        *,
        key: Data = None,
        partition: int | None = None,
        timestamp: int | None = None,
        headers: Headers | None = None,
    ) -> Delivery:
        """Queue a record, waiting only if the buffer is full. The result's `result()` gives its offset."""
        delivery = self._append(topic, value, key, partition, timestamp, headers)
        if delivery is None:
            return self._thread.run(
                self._twin._send_when_ready(topic, value, key, partition, timestamp, headers)
            )
        if delivery._index % producer.SENDS_PER_TURN == 0:
            time.sleep(0)  # Otherwise the loop's thread waits 5 ms for the GIL after each system call.
        return delivery

    partition_count = _blocking(producer.Producer.partition_count)
    flush = _blocking(producer.Producer.flush)
    init_transactions = _blocking(producer.Producer.init_transactions)
    begin_transaction = _blocking(producer.Producer.begin_transaction)
    send_offsets_to_transaction = _blocking(producer.Producer.send_offsets_to_transaction)
    commit_transaction = _blocking(producer.Producer.commit_transaction)
    abort_transaction = _blocking(producer.Producer.abort_transaction)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commits at the end of the block, or aborts on a failure. The first calls `init_transactions`."""
        self._thread.run(self._twin._enter_transaction())
        try:
            yield
            self.commit_transaction()
        except BaseException as error:
            self._thread.run(self._twin._abort_after(error))
            raise

    def close(self, timeout: float | None = None) -> None:
        """Flush, for at most `timeout` seconds, and release the connections. Raises as `flush` does."""
        self._finish(lambda: self._twin.close(timeout))


class Consumer(_Blocking[consumer.Consumer]):
    """Reads the partitions that it is assigned or subscribed to, in order within each."""

    def __init__(self, bootstrap_servers: Servers = None, config: Properties | None = None) -> None:
        super().__init__(consumer.Consumer(bootstrap_servers, config))

    assign = _blocking(consumer.Consumer.assign)
    subscribe = _blocking(consumer.Consumer.subscribe)
    partitions_for = _blocking(consumer.Consumer.partitions_for)
    seek_to_beginning = _blocking(consumer.Consumer.seek_to_beginning)
    seek_to_end = _blocking(consumer.Consumer.seek_to_end)
    beginning_offsets = _blocking(consumer.Consumer.beginning_offsets)
    end_offsets = _blocking(consumer.Consumer.end_offsets)
    offsets_for_times = _blocking(consumer.Consumer.offsets_for_times)
    commit = _blocking(consumer.Consumer.commit)
    committed = _blocking(consumer.Consumer.committed)

    def _finish(self, close: Callable[[], Coroutine[Any, Any, None]]) -> None:
        try:
            self._twin._announce_close()  # On the loop's thread, the callback could not call this consumer.
        finally:
            super()._finish(close)

    def assignment(self) -> list[TopicPartition]:
        return self._twin.assignment()

    def group_metadata(self) -> GroupMetadata:
        """For `Producer.send_offsets_to_transaction`, so that the offsets are refused after a rebalance."""
        return self._twin.group_metadata()

    def position(self, partition: tuple[str, int]) -> int:
        """The offset from which the next record of the partition will come."""
        return self._twin.position(partition)

    def seek(self, partition: tuple[str, int], offset: int) -> None:
        """Read the partition from this offset, or from the first record after it if it was compacted away."""

        async def seek() -> None:
            self._twin.seek(partition, offset)

        self._thread.run(seek())

    def poll(self, timeout: float | None = None, max_records: int | None = None) -> list[Record]:
        """The next records, as soon as there are any. After `timeout` seconds without, an empty list."""
        # Only the wait runs on the loop, so Ctrl-C cannot strand records between the two threads.
        twin, deadline = self._twin, consumer.deadline_after(timeout)
        while not (records := twin._take(max_records)) and self._thread.run(twin._wait(deadline)):
            pass
        return records

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Record:
        try:
            return self.poll(None, 1)[0]
        except IllegalState:
            if self._twin._closed:
                raise StopIteration from None
            raise
