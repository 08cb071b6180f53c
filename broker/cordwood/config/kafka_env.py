"""The variables of the apache, confluentinc, bitnami and wurstmeister images: settings, users, topics."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from cordwood.config import foreign
from cordwood.config.static import set_variables
from cordwood.config.table import BROKER, BROKER_ALIASES
from cordwood.config.values import quoted
from cordwood_client.errors import CordwoodError, InvalidConfig
from cordwood_client.jaas import options

_PREFIXES = ("KAFKA_", "KAFKA_CFG_")
"""The later one wins."""
_CLUSTER_IDS = ("CLUSTER_ID", "KAFKA_CLUSTER_ID", "KAFKA_KRAFT_CLUSTER_ID")
_USER_LISTS = (
    ("KAFKA_CLIENT_USERS", "KAFKA_CLIENT_PASSWORDS"),
    ("KAFKA_INTER_BROKER_USER", "KAFKA_INTER_BROKER_PASSWORD"),
)
_TOPICS, _SEPARATOR = "KAFKA_CREATE_TOPICS", "KAFKA_CREATE_TOPICS_SEPARATOR"
_READ_APART = {
    *_CLUSTER_IDS,
    *(each for pair in _USER_LISTS for each in pair),
    _TOPICS,
    _SEPARATOR,
    "KAFKA_OPTS",
}
_COMMANDS = ("HOSTNAME_COMMAND", "PORT_COMMAND", "BROKER_ID_COMMAND", "CUSTOM_INIT_SCRIPT")
_SECRETS = "/etc/kafka/secrets"
_JAAS = "sasl.jaas.config"
_JAAS_FILE = re.compile(r"""-Djava\.security\.auth\.login\.config=["']?([^\s"']+)""")
_JAAS_COMMENT = re.compile(r"""("(?:[^"\\]|\\.)*"|'[^']*')|//[^\n]*|/\*.*?\*/""", re.DOTALL)
_JAAS_SECTION = re.compile(r"""(?:(\w+)\.)?KafkaServer\s*\{((?:"(?:[^"\\]|\\.)*"|[^}"])*)\}""")
_TOPIC = re.compile(r"([^:\s]+):([0-9]{1,9}):([0-9]{1,4})(?::([a-z,]+))?")


class WantedTopic(NamedTuple):
    name: str
    partitions: int
    replication_factor: int
    policy: str | None


class KafkaEnvironment(NamedTuple):
    settings: dict[str, str]
    passwords: dict[str, str]
    topics: list[WantedTopic]
    warnings: list[str]


def is_kafkas(variable: str) -> bool:
    return variable.startswith(_PREFIXES[0])


def read_kafka_environment(
    environment: Mapping[str, str], read_file: Callable[[str], str]
) -> KafkaEnvironment:
    """As in Kafka, a variable that is no setting stops nothing."""
    variables, settings, idle = set_variables(environment), {}, []
    for variable in sorted(filter(is_kafkas, variables.keys() - _READ_APART), key=_precedence):
        name = _key_of(variable)
        if name in BROKER or name in BROKER_ALIASES or foreign.is_kafka_setting(name):
            settings[name] = variables[variable].strip()
        else:
            idle.append(variable)
    if settings and (command := next((each for each in _COMMANDS if each in variables), None)):
        raise InvalidConfig(f"{command} is a shell command, and Cordwood runs none. Write its result out.")
    warnings = [f"These variables have no effect: {', '.join(map(quoted, idle))}."] if idle else []
    if cluster_id := next((variables[each] for each in _CLUSTER_IDS if each in variables), None):
        settings.setdefault("cordwood.cluster.id", cluster_id.strip())
    if "CORDWOOD_ETCD" not in variables:
        warnings += _check_alone(settings)
    passwords = _passwords(variables, settings, read_file, warnings)
    kept = {name: text for name, text in settings.items() if not name.endswith(_JAAS)}
    return KafkaEnvironment(_with_stores(_with_listeners(kept)), passwords, _topics(variables), warnings)


def _precedence(variable: str) -> tuple[bool, str]:
    return variable.startswith(_PREFIXES[1]), variable


def _key_of(variable: str) -> str:
    rest = variable.removeprefix(_PREFIXES[variable.startswith(_PREFIXES[1])]).lower()
    return re.sub(r"_{1,3}", lambda run: ".._-"[len(run[0])], rest)


def _check_alone(settings: Mapping[str, str]) -> list[str]:
    """Each container would be a cluster of its own, and clients would see now one and now another."""
    voters = settings.get("controller.quorum.voters") or settings.get(
        "controller.quorum.bootstrap.servers", ""
    )
    roles, remedy = settings.get("process.roles", "broker,controller"), "see docs/compose.md for a cluster"
    if "," in voters.strip(", ") or "broker" not in roles:
        raise InvalidConfig(
            "These variables describe one of several KRaft nodes, and Cordwood cannot take the place of one. "
            f"Keep a single service with the roles broker,controller, or {remedy}."
        )
    factors = (text for name, text in settings.items() if name.endswith(".replication.factor"))
    is_a_later_one = "zookeeper.connect" in settings and settings.get("broker.id", "1") not in (
        "-1",
        "0",
        "1",
    )
    if is_a_later_one or "controller" not in roles or any(each != "1" for each in factors):
        return [
            f"This broker runs alone, though its variables suggest others. It joins none of them: {remedy}."
        ]
    return []


def _with_listeners(settings: dict[str, str]) -> dict[str, str]:
    if "listeners" in settings:
        return settings
    if advertised := settings.get("advertised.listeners"):
        return {**settings, "listeners": re.sub(r"://(\[[^\]]*\]|[^:,]*):", "://0.0.0.0:", advertised)}
    if settings.keys() & {"zookeeper.connect", "process.roles", "advertised.host.name", "port"}:
        return {**settings, "listeners": f"PLAINTEXT://:{settings.get('port', 9092)}"}
    return settings


def _with_stores(settings: dict[str, str]) -> dict[str, str]:
    """The images name a store by its file in one directory."""
    kept = {
        name: text
        for name, text in settings.items()
        if not re.fullmatch(r"ssl\.\w+\.(filename|credentials)", name)
    }
    for store in ("keystore", "truststore"):
        if file := settings.get(f"ssl.{store}.filename"):
            kept[f"ssl.{store}.location"] = f"{_SECRETS}/{file}"
    return kept


def _passwords(
    variables: Mapping[str, str],
    settings: Mapping[str, str],
    read_file: Callable[[str], str],
    warnings: list[str],
) -> dict[str, str]:
    listed = settings.get("listeners") or settings.get("advertised.listeners", "")
    if "SASL_" not in f"{listed}{settings.get('listener.security.protocol.map', '')}".upper():
        return {}
    controllers = [each.strip().lower() for each in settings.get("controller.listener.names", "").split(",")]
    texts = [
        (re.sub(r"^listener\.name\.", "", name).partition(".")[0], text)
        for name, text in settings.items()
        if name.endswith(_JAAS)
    ]
    if path := _JAAS_FILE.search(variables.get("KAFKA_OPTS", "")):
        try:
            texts += _JAAS_SECTION.findall(
                _JAAS_COMMENT.sub(lambda found: found[1] or "", read_file(path[1]))
            )
        except CordwoodError as error:  # bitnami's image writes that file itself, from the lists.
            warnings.append(f"No users come from the file in KAFKA_OPTS. {error}")
    sources = [_jaas_users(text) for listener, text in texts if not listener or listener not in controllers]
    if len({frozenset(each) for each in sources if each}) > 1:
        warnings.append("The listeners have different users, but here each user can sign in on all of them.")
    for names, words in _USER_LISTS:
        pair = [re.split(r"[,; ]+", variables.get(each, "").strip()) for each in (names, words)]
        if names in variables and (len(pair[0]) != len(pair[1]) or words not in variables):
            raise InvalidConfig(f"{words} must have one password for each name in {names}.")
        sources.append(dict(zip(*pair, strict=True)) if names in variables else {})
    passwords: dict[str, str] = {}
    for name, password in (pair for each in sources for pair in each.items()):
        if passwords.setdefault(name, password) != password:
            raise InvalidConfig(
                f"User {quoted(name)} has two passwords, but listeners share users. Keep one."
            )
    return passwords


def _jaas_users(text: str) -> dict[str, str]:
    return {
        name.removeprefix("user_"): word for name, word in options(text) if name.startswith("user_") and word
    }


def _topics(variables: Mapping[str, str]) -> list[WantedTopic]:
    separator = variables.get(_SEPARATOR, ",").replace("$'\\n'", "\n")
    topics = []
    for entry in filter(None, map(str.strip, variables.get(_TOPICS, "").split(separator))):
        if (found := _TOPIC.fullmatch(entry)) is None:
            raise InvalidConfig(
                f"{_TOPICS} cannot be read at {quoted(entry)}. Write NAME:PARTITIONS:REPLICAS, and perhaps "
                ":compact, with commas between the topics."
            )
        topics.append(WantedTopic(found[1], int(found[2]), int(found[3]), found[4]))
    return topics
