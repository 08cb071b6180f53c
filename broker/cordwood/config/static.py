"""The settings that a broker is started with: its file, its environment and its command line."""

import re
from collections.abc import Mapping

from cordwood.config import foreign
from cordwood.config.check import (
    Checked,
    check_topic_defaults,
    is_idle,
    layer_warnings,
    mode_set_by,
    normalise,
    refuse_if_mistaken,
)
from cordwood.config.layers import BrokerLayers
from cordwood.config.listeners import check_listeners, endpoints
from cordwood.config.old_names import Rewritten, without_aliases, without_old_broker_keys
from cordwood.config.resolve import resolve_broker
from cordwood.config.security import check_security, without_unused_security
from cordwood.config.table import BROKER, BROKER_ALIASES, BROKER_FORMS, Mode
from cordwood.config.values import invalid, quoted
from cordwood_client.errors import InvalidConfig

_PREFIX = "CORDWOOD_"
_FALLBACK_PREFIX = "CORDWOOD_FALLBACK_"
_NOT_SETTINGS = ("CORDWOOD_BOOTSTRAP_SERVER", "CORDWOOD_PURE_PYTHON")
# Kubernetes gives every pod such variables for each service, here one whose name starts with "cordwood".
_SERVICE_LINK = re.compile(r".*_(SERVICE_HOST|SERVICE_PORT\w*|PORT_\d+_(TCP|UDP|SCTP)\w*)=|.*_PORT=\w+://")

_HEARTBEAT, _SESSION = "broker.heartbeat.interval.ms", "broker.session.timeout.ms"
_KAFKA_HEARTBEAT_MS, _KAFKA_SESSION_MS = 2000, 9000

_ORDERED = (
    ("group.min.session.timeout.ms", "group.max.session.timeout.ms"),
    ("replica.fetch.wait.max.ms", "replica.lag.time.max.ms"),
    (_HEARTBEAT, _SESSION),
)


def check_static(
    file: Mapping[str, str], environment: Mapping[str, str], overrides: Mapping[str, str]
) -> Checked:
    """Merge the sources, weakest first, into the static layer. Keys that do not apply are left out."""
    fallbacks, variables = fallback_settings(environment), _from_environment(environment, _PREFIX)
    advertised = fallbacks.pop("advertised.listeners", None)
    given, idle = _merge(fallbacks, file, variables, overrides)
    if advertised and "listeners" not in file:  # It goes with the listeners that the file has replaced.
        given.setdefault("advertised.listeners", advertised)
    listeners = endpoints("listeners", BrokerLayers(given))
    foreign.refuse_if_unsafe(given, listeners)
    given, unused = without_unused_security(given, listeners)
    mode = mode_set_by(given) or Mode.EXACT
    values = {name: normalise(BROKER[name], text, mode) for name, text in given.items() if name in BROKER}
    longer_session = _session_for_heartbeat(values)
    values |= longer_session
    layers = BrokerLayers(values)
    check_topic_defaults(values, layers)
    check_listeners(layers)
    _check_together(layers)

    warnings = list(layer_warnings(values, BROKER, BROKER_FORMS))
    warnings += (
        f"{name} is {text}, to leave time for {_HEARTBEAT}." for name, text in longer_session.items()
    )
    if idle := [*idle, *unused, *(name for name, text in given.items() if is_idle(name, text))]:
        names = ", ".join(sorted(set(map(quoted, idle))))
        warnings.insert(0, f"These settings do not apply to Cordwood, and have no effect: {names}.")
    warnings += _overruled(file, variables)
    if unread := ", ".join(sorted(map(quoted, filter(_is_for_kafka, set_variables(environment))))):
        warnings.append(
            f"These variables have no effect: {unread}. Cordwood reads those that start with {_PREFIX}, "
            f"such as {_PREFIX}LOG_RETENTION_HOURS, and Kafka's only with --kafka-env."
        )
    return Checked(values, tuple(warnings))


def fallback_settings(environment: Mapping[str, str]) -> dict[str, str]:
    """What a container image sets for when nothing else does."""
    return _from_environment(environment, _FALLBACK_PREFIX)


def _overruled(file: Mapping[str, str], variables: Mapping[str, str]) -> list[str]:
    weaker, stronger = without_aliases(file).settings, without_aliases(variables).settings
    names = [name for name, text in stronger.items() if weaker.get(name, text).strip() != text.strip()]
    listed = ", ".join(sorted(map(quoted, names)))
    return [f"{_PREFIX}* variables override these settings of the file: {listed}."] if names else []


def _merge(*sources: Mapping[str, str]) -> Rewritten:
    """The sources as one, under today's names."""
    given: dict[str, str] = {}
    idle = []
    for source in sources:
        for name in source:
            _refuse_if_mistaken(name)
        own = without_aliases(source)
        given |= own.settings
        idle += own.idle
    merged = without_old_broker_keys(given)
    return Rewritten(merged.settings, idle + merged.idle)


def _session_for_heartbeat(values: Mapping[str, str]) -> dict[str, str]:
    """A heartbeat that was chosen to suit Kafka's default session is too slow for our shorter one."""
    heartbeat_ms = int(values.get(_HEARTBEAT, 0))
    if _SESSION in values or heartbeat_ms <= _KAFKA_HEARTBEAT_MS:
        return {}
    return {_SESSION: str(min(max(_KAFKA_SESSION_MS, 2 * heartbeat_ms), 2**31 - 1))}


def set_variables(environment: Mapping[str, str]) -> dict[str, str]:
    # Compose files pass an unset variable on as an empty one.
    return {
        name: text for name, text in environment.items() if text and not _SERVICE_LINK.match(f"{name}={text}")
    }


def _is_for_kafka(variable: str) -> bool:
    """Whether Kafka's container images would make a setting of it. KAFKA_HOME and the like are none."""
    name = variable.lower().replace("_", ".").removeprefix("kafka.").removeprefix("cfg.")
    known = name in BROKER or name in BROKER_ALIASES or foreign.is_kafka_setting(name)
    return variable.startswith("KAFKA_") and known


def _from_environment(environment: Mapping[str, str], prefix: str) -> dict[str, str]:
    settings = {}
    for variable, text in set_variables(environment).items():
        own_prefix = _FALLBACK_PREFIX if variable.startswith(_FALLBACK_PREFIX) else _PREFIX
        if own_prefix != prefix or not variable.startswith(prefix) or variable in _NOT_SETTINGS:
            continue
        own_name = "cordwood." + variable.removeprefix(prefix).lower().replace("_", ".")
        name = own_name if own_name in BROKER else own_name.removeprefix("cordwood.")
        try:
            _refuse_if_mistaken(name)
        except InvalidConfig as error:
            raise InvalidConfig(f"In the variable {quoted(variable)}: {error}") from None
        settings[name] = text
    return settings


def _refuse_if_mistaken(name: str) -> None:
    if name not in BROKER and name not in BROKER_ALIASES:
        refuse_if_mistaken(name)


def _check_together(layers: BrokerLayers) -> None:
    directories = layers.static.get("log.dirs")
    if directories is not None and (not directories or "," in directories):
        raise invalid("log.dirs", directories, "Cordwood uses exactly one data directory", "Name one.")
    config = resolve_broker(layers)
    check_security(config)
    for lesser, greater in _ORDERED:
        low, high = (getattr(config, name.replace(".", "_")) for name in (lesser, greater))
        if low > high:
            raise InvalidConfig(f"{lesser} ({low}) is more than {greater} ({high}). Change one of them.")
