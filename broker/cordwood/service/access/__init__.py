"""Who may do what. A door passes its caller as a `Principal`, and each operation calls `authorize`."""

from cordwood.service.access.accounts import Accounts
from cordwood.service.access.authorizer import (
    CLUSTER,
    AclOperation,
    Resource,
    authorize,
    authorize_auto_creation,
    is_authorized,
    may_see,
    may_see_change,
    refusal,
    require_sign_in,
)
from cordwood.service.access.principals import ANONYMOUS, Account, Principal, Role

__all__ = [
    "ANONYMOUS",
    "CLUSTER",
    "Account",
    "Accounts",
    "AclOperation",
    "Principal",
    "Resource",
    "Role",
    "authorize",
    "authorize_auto_creation",
    "is_authorized",
    "may_see",
    "may_see_change",
    "refusal",
    "require_sign_in",
]
