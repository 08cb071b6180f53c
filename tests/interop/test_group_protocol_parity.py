"""One script of group requests, sound and unsound, gets the same answers from Kafka and from Cordwood."""

from cordwood.groups.consumer_protocol import encode_subscription
from support.kafka import RealKafka
from support.programs import require
from support.waiting import eventually
from support.wire import Wire

VERSIONS = {
    "join_group": 9,
    "sync_group": 5,
    "heartbeat": 4,
    "leave_group": 5,
    "offset_commit": 8,
    "offset_fetch": 7,
    "offset_delete": 0,
    "describe_groups": 5,
    "delete_groups": 2,
}
COMPARED = ("error_code", "generation_id", "skip_assignment", "assignment", "committed_offset", "group_state")


def facts(reply):
    if isinstance(reply, list):
        return [fact for item in reply for fact in facts(item)]
    if isinstance(reply, dict):
        return [(key, reply[key]) for key in COMPARED if key in reply] + facts(list(reply.values()))
    return []


def transcript(address):
    lines = {}
    with Wire(address) as wire:

        def call(label, api, **fields):
            reply = wire.call(api, VERSIONS[api], **{"group_id": "g", **fields})
            lines[f"{len(lines)} {api}: {label}"] = facts(reply)
            return reply

        def join(label, name="range", **fields):
            terms = {"session_timeout": 60_000, "rebalance_timeout": 60_000, "protocol_type": "consumer"}
            protocols = [{"name": name, "metadata": encode_subscription(["t"])}]
            return call(label, "join_group", **{**terms, "protocols": protocols, **fields})["member_id"]

        def offsets(topic="t", metadata=""):
            entry = {"partition_index": 0, "committed_offset": 5, "committed_metadata": metadata}
            return [{"name": topic, "partitions": [entry], "partition_indexes": [0]}]

        def try_everything(label, member_id, generation, **more):
            me = {"member_id": member_id, "generation_id": generation, **more}
            call(label, "heartbeat", **me)
            call(label, "offset_commit", **me, generation_id_or_member_epoch=generation, topics=offsets())
            shares = [{"member_id": member_id, "assignment": b"share"}]
            call(
                label, "sync_group", **me, protocol_type="consumer", protocol_name="range", assignments=shares
            )
            call(label, "describe_groups", groups=["g"])

        def administer(label):
            call(label, "offset_fetch", topics=offsets())
            call(label, "offset_delete", topics=offsets())
            call(label, "offset_delete", topics=offsets("missing"))
            call(label, "leave_group", members=[{"member_id": "stranger"}])
            call(label, "delete_groups", groups_names=["g"])

        wire.create_topic("t")
        eventually(lambda: not wire.call("find_coordinator", 3, key="g")["error_code"])
        eventually(lambda: not wire.call("offset_fetch", 7, group_id="g", topics=None)["error_code"])
        try_everything("no group", "stranger", 1)
        administer("no group")
        join("no group id", group_id="")
        join("short session", session_timeout=1)
        join("no protocols", protocols=[])
        join("invented id", member_id="stranger")
        member = join("with its id", member_id=join("new"))
        try_everything("completing", member, 1)
        try_everything("stable", member, 1)
        try_everything("old generation", member, 0)
        try_everything("stranger", "stranger", 1)
        try_everything("outsider", "", -1)
        call("no protocol named", "sync_group", member_id=member, generation_id=1)
        join("other protocol", "sticky")
        join("other type", protocol_type="connect")
        administer("stable")
        call("known", "leave_group", members=[{"member_id": member}])
        try_everything("left", member, 1)
        try_everything("outsider, empty", "", -1)
        call("long metadata", "offset_commit", topics=offsets(metadata="x" * 4097))
        call("no topic", "offset_commit", topics=offsets("missing"))
        old = join("static", group_instance_id="i")
        try_everything("static", old, 3, group_instance_id="i")
        new = join("static again", group_instance_id="i")
        try_everything("replacement", new, 3, group_instance_id="i")
        try_everything("fenced", old, 3, group_instance_id="i")
        call("by instance", "leave_group", members=[{"group_instance_id": "i"}])
        administer("empty")
    return lines


def test_the_same_answers(broker, tmp_path):
    require("java", "mvn")
    with RealKafka(tmp_path / "kafka") as kafka:
        expected = transcript(kafka.bootstrap_servers)
    assert transcript(broker.address) == expected
