"""The page never looks healthier than the cluster is."""

import signal

import pytest

from cordwood_client.blocking import Admin
from support.cluster import Cluster
from support.http_client import request
from support.page import commit, visit, write
from support.security import Secrets, basic
from support.waiting import eventually

pytestmark = pytest.mark.xdist_group("browser")

QUICK = {
    "broker.session.timeout.ms": 3000,
    "broker.heartbeat.interval.ms": 200,
    "offsets.topic.num.partitions": 1,
}


def test_a_broker_that_hangs_and_one_that_dies(browser, broker):
    request(broker, "POST", "/v1/topics", {"name": "t"})
    visit(browser, broker.address, "t")
    broker.process.send_signal(signal.SIGSTOP)
    try:
        browser.await_text("#status .bad", "No answer for")
        assert browser.texts("#status .good") == [] and "does not answer" in browser.texts("#trouble")[0]
    finally:
        broker.process.send_signal(signal.SIGCONT)
    write(broker.address, "t", 3)
    browser.await_text(".label", "3 records")
    assert (browser.texts("#trouble"), browser.texts("#status .good")) == ([], ["1 broker up"])
    broker.kill()
    browser.await_text("#status .bad", "No answer")
    assert browser.texts("#status .good") == []


def test_a_move_an_offline_topic_and_the_loss_of_etcd(browser, tmp_path):
    with Cluster(tmp_path, 2, {**QUICK, "offsets.topic.replication.factor": 2}) as cluster:
        address = cluster[1].address
        for topic, node in (("here", 1), ("there", 2)):
            cluster.create_topic(topic, [[node]])
            write(cluster[node].address, topic, 3)
        visit(browser, address, "there", "&view=records")
        browser.await_text("#rows", "3 records")
        cluster[2].stop()
        browser.await_text("#status", "1 partition offline")
        visit(browser, address, "there")
        browser.await_text(".figure dt + dd", "Unknown")
        assert browser.texts(".figure dt + dd")[:2] == ["Unknown", "unknown"]
        browser.open(f"http://{address}/#")
        browser.await_text(".figure", "At least 3")
        with Admin(address) as admin:
            assert admin.reassign_partitions({("here", 0): [2]}) == {("here", 0): None}
        browser.open(f"http://{address}/#view=brokers")
        browser.await_text("#listing tbody", "here\t0\t1\t2")
        assert browser.texts("#listing .badge.bad") == ["down"]
        with Admin(address) as admin:
            admin.reassign_partitions({("here", 0): None})
        cluster.start(2)
        node = eventually(lambda: cluster.ask(1, "GET", "/groups/billing/coordinator").get("id"))
        eventually(lambda: "error" not in cluster.ask(node, "GET", "/groups/billing/offsets"))
        commit(cluster[node].address, "billing", "here", 1)
        browser.open(f"http://{cluster[3 - node].address}/#view=groups&group=billing")
        browser.await_text(".title", "Empty")
        visit(browser, address, "here")
        browser.await_text(".group", "billing")
        cluster.etcd.kill()
        browser.await_text("#status .bad", "etcd unavailable")
        browser.await_text(".partition .error", "positions are unknown")
        assert browser.texts("#status .good") == [] and "etcd" in browser.texts("#trouble")[0]
        browser.open(f"http://{address}/#view=groups")
        browser.await_text("#listing .note", "positions are unknown")
        assert "There are no groups" not in browser.texts("#listing")[0]


def test_a_failed_sign_in_is_told_in_words(tmp_path):
    with Secrets(tmp_path).broker("SASL_PLAINTEXT") as broker:
        refused = request(broker, "GET", "/", headers={"Accept": "text/html,*/*", **basic("admin", "wrong")})
        assert refused.status == 401
        assert "Reload this page to sign in" in str(refused.body) and "{" not in str(refused.body)
