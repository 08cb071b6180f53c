"""Topic and broker settings: their names, types, limits and precedence. Nothing here does I/O."""

from .changes import Change, Operation, apply_changes
from .check import Checked, check_broker, check_topic
from .describe import ConfigEntry, Synonym, describe_broker, describe_cluster_defaults, describe_topic
from .layers import BrokerLayers, Origin, Source
from .listeners import Endpoint
from .resolve import BrokerConfig, TopicConfig, resolve_broker, resolve_topic
from .static import check_static, fallback_settings
from .table import NEVER, Mode

__all__ = [
    "NEVER",
    "BrokerConfig",
    "BrokerLayers",
    "Change",
    "Checked",
    "ConfigEntry",
    "Endpoint",
    "Mode",
    "Operation",
    "Origin",
    "Source",
    "Synonym",
    "TopicConfig",
    "apply_changes",
    "check_broker",
    "check_static",
    "check_topic",
    "describe_broker",
    "describe_cluster_defaults",
    "describe_topic",
    "fallback_settings",
    "resolve_broker",
    "resolve_topic",
]
