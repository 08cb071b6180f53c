"""The settings that a broker is started with: its file, its environment and its command line."""

import re
from collections.abc import Mapping

from cordwood_client.errors import InvalidConfig

from . import foreign
from .check import (
    Checked,
    check_topic_defaults,
    is_idle,
    layer_warnings,
    mode_set_by,
    normalise,
    refuse_if_mistaken,
)
from .layers import BrokerLayers
from .listeners import check_listeners
from .resolve import resolve_broker
from .security import check_security
from .table import BROKER, BROKER_ALIASES, BROKER_FORMS, Mode
from .values import invalid, quoted

_PREFIX = "CORDWOOD_"
_NOT_SETTINGS = ("CORDWOOD_BOOTSTRAP_SERVER", "CORDWOOD_PURE_PYTHON")
# Kubernetes gives every pod such variables for each service, here one whose name starts with "cordwood".
_SERVICE_LINK = re.compile(r".*_(SERVICE_HOST|SERVICE_PORT\w*|PORT_\d+_(TCP|UDP|SCTP)\w*)=|.*_PORT=\w+://")

_ORDERED = (
    ("group.min.session.timeout.ms", "group.max.session.timeout.ms"),
    ("replica.fetch.wait.max.ms", "replica.lag.time.max.ms"),
    ("broker.heartbeat.interval.ms", "broker.session.timeout.ms"),
)


def check_static(
    file: Mapping[str, str], environment: Mapping[str, str], overrides: Mapping[str, str]
) -> Checked:
    """Merge the three sources, weakest first, into the static layer. Keys that do not apply are left out."""
    given = _known_names(file) | _known_names(_from_environment(environment)) | _known_names(overrides)
    for name, text in given.items():
        if name not in BROKER:
            foreign.refuse_if_misleading(name, text)
    mode = mode_set_by(given) or Mode.EXACT
    values = {name: normalise(BROKER[name], text, mode) for name, text in given.items() if name in BROKER}
    layers = BrokerLayers(values)
    check_topic_defaults(values, layers)
    check_listeners(layers)
    _check_together(layers)

    warnings = list(layer_warnings(values, BROKER, BROKER_FORMS))
    if idle := sorted(quoted(name) for name, text in given.items() if is_idle(name, text)):
        warnings.insert(0, f"These settings do not apply to Cordwood, and have no effect: {', '.join(idle)}.")
    return Checked(values, tuple(warnings))


def _from_environment(environment: Mapping[str, str]) -> dict[str, str]:
    settings = {}
    for variable, text in environment.items():
        if not variable.startswith(_PREFIX) or variable in _NOT_SETTINGS:
            continue
        # Compose files pass an unset variable on as an empty one.
        if not text or _SERVICE_LINK.match(f"{variable}={text}"):
            continue
        own_name = variable.lower().replace("_", ".")
        name = own_name if own_name in BROKER else own_name.removeprefix("cordwood.")
        try:
            _refuse_if_mistaken(name)
        except InvalidConfig as error:
            raise InvalidConfig(f"In the variable {quoted(variable)}: {error}") from None
        settings[name] = text
    return settings


def _known_names(source: Mapping[str, str]) -> dict[str, str]:
    """One source, with each alias replaced by the name that it stands for."""
    settings: dict[str, str] = {}
    for name, text in source.items():
        _refuse_if_mistaken(name)
        main = BROKER_ALIASES.get(name, name)
        if settings.setdefault(main, text).strip() != text.strip():
            alias = next(alias for alias in BROKER_ALIASES if BROKER_ALIASES[alias] == main)
            raise InvalidConfig(
                f"{main} and {alias} are one setting, but have different values. Remove {alias}."
            )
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
