"""A consumer group, driven by hand."""

from interop.parity.side import OK, error_of, recorded
from support.waiting import eventually


class Group:
    def __init__(self, side):
        self.side, self.name = side, side.name()
        self._membership = {"member_id": "", "generation_id_or_member_epoch": -1}
        eventually(lambda: error_of(side.wire.call("find_coordinator", 3, key=self.name)) == OK)
        eventually(lambda: error_of(side.wire.call("offset_fetch", 7, group_id=self.name)) == OK)

    def join(self, topic):
        """Become the one member, with the topic's first partition, for longer than any scenario lasts."""
        topics = (1).to_bytes(4) + len(topic.name).to_bytes(2) + topic.name.encode()
        version, first_partition, no_user_data = bytes(2), (1).to_bytes(4) + bytes(4), bytes(4)
        terms = {
            "group_id": self.name,
            "session_timeout": 900_000,
            "rebalance_timeout": 60_000,
            "protocol_type": "consumer",
            "protocols": [{"name": "range", "metadata": version + topics + no_user_data}],
        }
        joined = self.side.wire.call("join_group", 3, **terms)
        assert error_of(joined) == OK
        member, generation = {"member_id": joined["member_id"]}, joined["generation_id"]
        share = {**member, "assignment": version + topics + first_partition + no_user_data}
        synced = self.side.wire.call(
            "sync_group", 4, group_id=self.name, generation_id=generation, assignments=[share], **member
        )
        assert error_of(synced) == OK
        self._membership = {**member, "generation_id_or_member_epoch": generation}
        return self

    def leave(self):
        reply = self.side.wire.call("leave_group", 4, group_id=self.name, members=[self._membership])
        assert error_of(reply["members"][0]) == OK

    @recorded
    def commit(self, topic, offset, metadata=""):
        position = {
            "partition_index": topic.index,
            "committed_offset": offset,
            "committed_metadata": metadata,
        }
        topics = [{"name": topic.name, "partitions": [position]}]
        reply = self.side.wire.call("offset_commit", 8, group_id=self.name, topics=topics, **self._membership)
        return error_of(reply["topics"][0]["partitions"][0])

    @recorded
    def committed(self, topic):
        topics = [{"name": topic.name, "partition_indexes": [topic.index]}]
        reply = self.side.wire.call("offset_fetch", 7, group_id=self.name, topics=topics)
        return reply["topics"][0]["partitions"][0]["committed_offset"]
