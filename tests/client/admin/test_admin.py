import asyncio

import pytest

from cordwood_client import Admin, TopicPartition, blocking, errors
from support.broker import BrokerProcess
from support.proxy import Proxy


async def test_a_topics_life(shared_broker, topic):
    async with Admin(shared_broker.address) as admin:
        await admin.create_topic(topic, 2, validate_only=True)
        assert topic not in await admin.list_topics()
        created = await admin.create_topic(topic, 2)
        assert created == await admin.describe_topic(topic)
        with pytest.raises(errors.TopicAlreadyExists):
            await admin.create_topic(topic)
        assert len((await admin.add_partitions(topic, 3)).partitions) == 3
        [broker] = await admin.brokers()
        assert TopicPartition(topic, 2) in (await admin.log_dir(broker.id)).sizes
        await admin.delete_topic(topic)
        with pytest.raises(errors.UnknownTopicOrPartition):
            await admin.describe_topic(topic)


def test_settings_keep_their_types(admin, topic):
    admin.create_topic(topic, config={"retention.ms": 5000, "min.cleanable.dirty.ratio": 0.25})
    overrides = admin.alter_topic_config(topic, append={"cleanup.policy": "compact"}, delete=["retention.ms"])
    assert set(overrides) == {"cleanup.policy", "min.cleanable.dirty.ratio"}
    config = admin.topic_config(topic)
    assert (config["retention.ms"], config["min.cleanable.dirty.ratio"]) == (604800000, 0.25)
    assert config["cleanup.policy"] == "delete,compact"
    assert config["unclean.leader.election.enable"] is False


def test_the_brokers_warnings_are_logged(admin, topic, caplog):
    admin.create_topic(topic, config={"retention.hours": 1})
    assert "retention.hours" in caplog.text


@pytest.mark.parametrize("name", ["", "..", "a/b", "a b", "caf\u00e9", "a?b", "%2e%2e", "{a}"])
def test_an_odd_name_stays_a_name(admin, name):
    with pytest.raises(errors.InvalidTopic):
        admin.create_topic(name)
    with pytest.raises((errors.InvalidTopic, errors.UnknownTopicOrPartition)):
        admin.delete_topic(name)


def test_an_unknown_broker_is_named(admin):
    with pytest.raises(errors.InvalidRequest, match="No running broker has id 99"):
        admin.describe_broker_config(99)


def test_no_broker_fails_without_waiting(vacant_address):
    patient = {"retry.backoff.ms": "1h", "retry.backoff.max.ms": "1h", "default.api.timeout.ms": "9h"}
    with (
        blocking.Admin(vacant_address, patient) as admin,
        pytest.raises(errors.BrokerNotAvailable) as failure,
    ):
        admin.list_topics()
    assert str(failure.value) == (
        f"Cannot reach a broker at {vacant_address}: connection refused. "
        "Start one with 'cordwood serve', or check the address."
    )


def test_every_bootstrap_address_is_tried(shared_broker, vacant_address):
    with blocking.Admin(f"{vacant_address},{shared_broker.address}") as admin:
        assert [broker.port for broker in admin.brokers()] == [shared_broker.port]


def test_a_broker_is_used_where_it_was_reached_and_lost_replies_are_asked_again(shared_broker, topic):
    with Proxy(shared_broker.port) as proxy, blocking.Admin(proxy.address) as admin:
        admin.create_topic(topic)
        proxy.lose_reply = lambda request: b"/offset" in request and proxy.replies_lost < 3
        assert admin.offset(topic, 0, "latest") == 0
        assert proxy.replies_lost == 3


async def test_a_request_without_a_time_limit_fails_once_its_broker_has_restarted_silently(broker, tmp_path):
    with Proxy(broker.port) as proxy:
        proxy.mute = lambda start: b"/v1/reassignments" in start
        async with Admin(proxy.address) as admin:
            await admin.brokers()
            asking = asyncio.create_task(admin.reassign_partitions({}))
            done, _ = await asyncio.wait([asking], timeout=2.5)  # Two probes pass.
            assert not done
            with BrokerProcess(tmp_path / "rebooted") as rebooted:
                proxy.target_port = rebooted.port
                proxy.lose_reply = lambda _: not proxy.replies_lost  # The probes then connect anew.
                with pytest.raises(errors.RequestTimedOut, match="has restarted"):
                    await asyncio.wait_for(asking, 30)
