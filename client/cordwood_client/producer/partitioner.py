"""Chooses the partition of a record without a key, as Kafka's Java client does."""

import random

from cordwood_client.model import Topic


class StickyPartitioner:
    """Sends records without a key to one partition until they would fill a batch, then to the next."""

    __slots__ = ("_batch_size", "_partition", "_room")

    def __init__(self, batch_size: int) -> None:
        self._batch_size = batch_size
        self._partition = random.getrandbits(16)  # Producers that write little must not all pick the same.
        self._room = 0

    def choose(self, topic: Topic, size: int) -> int:
        count = len(topic.partitions)
        if size > self._room or self._partition >= count:
            following = [(self._partition + step) % count for step in range(1, count + 1)]
            led = (index for index in following if topic.partitions[index].leader is not None)
            self._partition = next(led, following[0])
            self._room = self._batch_size
        self._room -= size
        return self._partition


class RoundRobinPartitioner:
    """Deals records to the partitions in turn, passing over any that has no leader."""

    __slots__ = ("_turn",)

    def __init__(self) -> None:
        self._turn = -1

    def choose(self, topic: Topic, size: int) -> int:
        count = len(topic.partitions)
        following = ((self._turn + step) % count for step in range(1, count + 1))
        led = (index for index in following if topic.partitions[index].leader is not None)
        self._turn = next(led, (self._turn + 1) % count)
        return self._turn
