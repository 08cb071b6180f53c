# The kernel and its twin have one interface.
from cordwood.records.twin import *  # noqa: F403
