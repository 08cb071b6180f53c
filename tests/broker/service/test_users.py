"""Users that the cluster keeps, and those that a certificate names."""

import confluent_kafka.admin
import pytest

from cordwood_client import Acl, errors
from cordwood_client.blocking import Admin
from support.cluster import STEADY, Cluster
from support.http_client import request
from support.security import AUTHORIZER, Secrets, basic, signed_in

PROTOCOL = "SASL_PLAINTEXT"


def test_a_user_signs_in_by_every_door_until_deleted(tmp_path):
    secrets = Secrets(tmp_path)
    with (
        secrets.broker(PROTOCOL) as broker,
        Admin(broker.address, secrets.properties("admin", PROTOCOL)) as admin,
    ):
        admin.create_topic("t")
        admin.set_password("bo", "hunter-2")
        with pytest.raises(errors.UnacceptableCredential, match="which wins"):
            admin.set_password("admin", "other")
        scram = {"sasl.mechanism": "SCRAM-SHA-512", "sasl.username": "bo", "sasl.password": "hunter-2"}
        theirs = confluent_kafka.admin.AdminClient(
            {"bootstrap.servers": broker.address, "security.protocol": PROTOCOL, **scram}
        )
        assert "t" in theirs.list_topics(timeout=60).topics
        del theirs
        assert request(broker, "DELETE", "/v1/topics/t", headers=basic("bo", "hunter-2")).status == 403
        with signed_in(broker, "bo", "hunter-2") as wire:
            admin.delete_user("bo")
            wire.send("metadata", 12)
            assert wire.is_closed_by_broker()
        assert request(broker, "GET", "/v1/topics", headers=basic("bo", "hunter-2")).status == 401
    stored = (each.read_bytes() for each in broker.data_dir.rglob("*") if each.is_file())
    assert "hunter-2" not in broker.log and not any(b"hunter-2" in each for each in stored)


def test_a_certificate_names_its_user(tmp_path):
    secrets = Secrets(tmp_path)
    settings = {
        "ssl.client.auth": "required",
        "ssl.principal.mapping.rules": "RULE:^CN=([^,]*),.*$/$1/L",
        "authorizer.class.name": AUTHORIZER,
        "super.users": "User:root",
    }

    def as_user(name):
        certificate = secrets.authority.issue_cert("client.example", common_name=name)
        certificate.private_key_and_cert_chain_pem.write_to_path(path := str(tmp_path / f"{name}.pem"))
        return Admin(broker.address, {**secrets.properties(protocol="SSL"), "ssl.keystore.location": path})

    with secrets.broker("SSL", settings) as broker, as_user("Root") as root, as_user("Ana") as ana:
        root.create_acls([Acl("User:ana", "CREATE", "TOPIC", "hers")])
        ana.create_topic("hers")
        with pytest.raises(errors.TopicAuthorizationFailed, match="'ana'"):
            ana.create_topic("his")


def test_every_broker_of_a_cluster_has_the_same_users_lists_and_quotas(tmp_path):
    settings = {**STEADY, "authorizer.class.name": AUTHORIZER, "super.users": "User:ANONYMOUS"}
    with Cluster(tmp_path, 2, settings) as cluster:
        with Admin(cluster[1].address) as admin:
            admin.set_password("bo", "hunter-2", ["SCRAM-SHA-256"])
            admin.create_acls([Acl("User:bo", "READ", "TOPIC", str(each)) for each in range(250)])
            admin.alter_quotas({"user": "bo"}, {"consumer_byte_rate": 9})
        cluster.crash(1)
        assert cluster.ask(2, "GET", "/users") == {"users": {"bo": {"SCRAM-SHA-256": 8192}}}
        assert len(cluster.ask(2, "GET", "/acls")["acls"]) == 250
        assert cluster.ask(2, "GET", "/quotas")["quotas"][0]["rates"] == {"consumer_byte_rate": 9}
