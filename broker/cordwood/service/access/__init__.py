"""Who may do what. A door names its caller with `act_as`, and the service checks with `require`."""

from cordwood.service.access.accounts import Accounts
from cordwood.service.access.roles import Account, Role, act_as, allows, require, signed_in_name

__all__ = ["Account", "Accounts", "Role", "act_as", "allows", "require", "signed_in_name"]
