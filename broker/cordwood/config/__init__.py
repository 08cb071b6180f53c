"""Topic and broker settings: their names, types, limits and precedence. Nothing here does I/O."""

from cordwood.config.changes import ConfigChange, Operation, apply_changes
from cordwood.config.check import Checked, check_broker, check_topic
from cordwood.config.describe import (
    ConfigDescription,
    Synonym,
    describe_broker,
    describe_cluster_defaults,
    describe_topic,
)
from cordwood.config.layers import BrokerLayers, ConfigSource, Origin
from cordwood.config.listeners import Endpoint
from cordwood.config.resolve import BrokerConfig, TopicConfig, resolve_broker, resolve_topic
from cordwood.config.static import check_static, fallback_settings
from cordwood.config.table import NEVER, Mode

__all__ = [
    "NEVER",
    "BrokerConfig",
    "BrokerLayers",
    "Checked",
    "ConfigChange",
    "ConfigDescription",
    "ConfigSource",
    "Endpoint",
    "Mode",
    "Operation",
    "Origin",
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
