"""Brokers that sign in to etcd over HTTPS, and talk to each other over TLS."""

import contextlib
import subprocess
from http.client import HTTPSConnection

import msgpack
import pytest
import trustme

from cordwood_client.blocking import Admin, Consumer, Producer
from support.broker import BrokerProcess
from support.cluster import STEADY, Etcd, encoded, http
from support.http_client import MSGPACK
from support.security import Secrets, basic
from support.waiting import PATIENCE_SECONDS, eventually

PASSWORD = "only-etcd-knows"


@pytest.fixture(scope="module")
def secrets(tmp_path_factory):
    return Secrets(tmp_path_factory.mktemp("secrets"))


@pytest.fixture(scope="module")
def etcd(secrets):
    with secured_etcd(secrets) as running:
        yield running


@contextlib.contextmanager
def secured_etcd(secrets):
    """It demands a certificate and a password. The user `cordwood` may touch only /cordwood/."""
    secrets.context.load_cert_chain(secrets.keystore)
    flags = {
        "cert-file": secrets.keystore,
        "key-file": secrets.keystore,
        "trusted-ca-file": secrets.truststore,
        "client-cert-auth": "true",
        "bcrypt-cost": 4,
    }
    keys = {"permType": "READWRITE", "key": encoded("/cordwood/"), "range_end": encoded("/cordwood0")}
    with Etcd(secrets.directory, flags=flags, tls=secrets.context) as etcd:
        for name, password in (("root", "root"), ("cordwood", PASSWORD)):
            assert etcd.call("auth/user/add", name=name, password=password)
            assert etcd.call("auth/role/add", name=name)
            assert etcd.call("auth/user/grant", user=name, role=name)
        assert etcd.call("auth/role/grant", name="cordwood", perm=keys)
        assert etcd.call("auth/enable")
        etcd.root_password = "root"
        yield etcd


def member(directory, secrets, etcd, node, changes=()):
    settings = {
        **STEADY,
        "cordwood.etcd.username": "cordwood",
        "cordwood.etcd.password": PASSWORD,
        "cordwood.etcd.truststore.location": secrets.truststore,
        "cordwood.etcd.keystore.location": secrets.keystore,
        **dict(changes),
    }
    settings = {key: value for key, value in settings.items() if value is not None}
    model = secrets.broker("SASL_SSL", settings, ["--node-id", node, "--etcd", etcd.urls])
    return BrokerProcess(directory / f"broker{node}", model.settings, model.arguments, model.port)


@pytest.fixture(scope="module")
def brokers(secrets, etcd):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(member(secrets.directory, secrets, etcd, node)) for node in (1, 2)]


def test_records_are_copied_over_tls_and_survive_their_leader(secrets, etcd, brokers):
    servers, properties = ",".join(each.address for each in brokers), secrets.properties()
    with Admin(servers, properties) as admin, Producer(servers, properties) as producer:
        admin.create_topic("t", assignment=[[1, 2]], config={"min.insync.replicas": 2})
        assert producer.send("t", "secret").result().offset == 0
    brokers[0].restart()
    with Consumer(servers, {**properties, "auto.offset.reset": "earliest"}) as consumer:
        consumer.assign([("t", 0)])
        assert consumer.poll(PATIENCE_SECONDS)[0].value == b"secret"
    assert etcd.get(f"partitions/{etcd.get('topics/t')['id']}/0")["leader"] == 2


@pytest.mark.parametrize("event", ["restart", "change of users"])
def test_brokers_sign_in_again_when_their_token_is_void(secrets, etcd, brokers, event):
    if event == "restart":
        etcd.kill()
        etcd.start()
    else:
        assert etcd.call("auth/user/changepw", name="cordwood", password=PASSWORD)
    name = event.replace(" ", "-")

    def ask(broker, method, path, body=None):
        return http(broker.address, method, path, body, tls=secrets.context, headers=basic("admin"))

    assert "id" in ask(brokers[0], "POST", "/v1/topics", {"name": name})
    eventually(lambda: name in [each["name"] for each in ask(brokers[1], "GET", "/v1/topics")["topics"]])
    assert not any(PASSWORD in each.log for each in brokers)


def test_the_peer_route_takes_only_the_clusters_secret(secrets, etcd, brokers):
    def mirror(headers):
        connection = HTTPSConnection(brokers[0].address, context=secrets.context)
        with contextlib.closing(connection):
            connection.request(
                "POST", "/peer/v1/mirror", msgpack.packb(0), {"Content-Type": MSGPACK, **headers}
            )
            return msgpack.unpackb(connection.getresponse().read())

    for headers in ({}, basic("admin"), {"Authorization": "Bearer guess"}, {"Authorization": "Bearer None"}):
        assert mirror(headers)["error"] == "CLUSTER_AUTHORIZATION_FAILED"
    assert "cluster-id" in mirror({"Authorization": f"Bearer {etcd.get('peer-secret')}"})[1]


@pytest.mark.parametrize(
    ("changes", "remedy"),
    [
        (
            {"cordwood.etcd.password": "mistyped-9c1"},
            "Check cordwood.etcd.username and cordwood.etcd.password.",
        ),
        ({"cordwood.etcd.username": None, "cordwood.etcd.password": None}, "Set cordwood.etcd.username"),
        ({"cordwood.etcd.prefix": "/forbidden/"}, "read and write the keys under cordwood.etcd.prefix"),
        ({"cordwood.etcd.truststore.location": None}, "cordwood.etcd.truststore.location"),
    ],
    ids=["wrong password", "no password", "wrong prefix", "unknown authority"],
)
def test_a_refusal_stops_the_start_at_once_and_names_the_setting(tmp_path, secrets, etcd, changes, remedy):
    broker = member(tmp_path, secrets, etcd, 3, changes)
    result = subprocess.run(broker.command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert result.returncode == 1
    assert remedy in result.stderr.splitlines()[-1]
    assert not any(words in result.stderr for words in ("Trying for", "Traceback", "mistyped", PASSWORD))


def test_a_client_certificate_with_a_common_name_is_explained(tmp_path):
    secrets, authority, named = Secrets(tmp_path), trustme.CA(), tmp_path / "named.pem"
    authority.cert_pem.write_to_path(secrets.truststore, append=True)
    authority.issue_cert("x", common_name="broker").private_key_and_cert_chain_pem.write_to_path(named)
    with secured_etcd(secrets) as etcd:
        broker = member(tmp_path, secrets, etcd, 1, {"cordwood.etcd.keystore.location": named})
        result = subprocess.run(broker.command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert "no client certificate that has a common name" in result.stderr
