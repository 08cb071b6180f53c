"""Users whose SCRAM credentials are kept in the cluster (KIP-554)."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

from cordwood.metadata import keys
from cordwood.metadata.store import Changes
from cordwood.metadata.tables import Table
from cordwood.node.node import Node
from cordwood.service.access import CLUSTER, Accounts, AclOperation, Principal, authorize
from cordwood.service.access.acls import MAX_NAME_LENGTH
from cordwood.service.access.scram import DIGESTS, LEGAL_ITERATIONS, SALT_BYTES, Credential, derive
from cordwood_client.errors import (
    InvalidConfig,
    ResourceNotFound,
    UnacceptableCredential,
    UnsupportedSaslMechanism,
)

logger = logging.getLogger(__name__)

MAX_USERS = 10_000
_MAX_SALT_BYTES = 1024


class Password(NamedTuple):
    text: str
    iterations: int


class Users:
    def __init__(self, node: Node, accounts: Accounts) -> None:
        self._node, self._accounts = node, accounts
        self._table = Table(node.metadata, keys.USERS, MAX_USERS, self._note)
        config = node.static_config
        is_locked = all(each.needs_sign_in for each in config.listeners) and not config.etcd_endpoints
        if is_locked and not (config.users_file or accounts.given or self._table.rows):
            raise InvalidConfig(
                f"Listener {config.listeners[0].name} needs sign-in, but cordwood.users.file is not set. "
                "Make one with: cordwood users FILE --add NAME --role admin"
            )

    async def describe(self, principal: Principal) -> dict[str, dict[str, int]]:
        """The iterations of each user's mechanisms."""
        authorize(principal, AclOperation.DESCRIBE, CLUSTER)
        await self._node.refresh()
        return dict(
            sorted(
                (
                    name,
                    {mechanism: Credential.of(text).iterations for mechanism, text in sorted(stored.items())},
                )
                for name, stored in self._table.rows.values()
            )
        )

    async def alter(
        self, principal: Principal, name: str, changes: Mapping[str, Credential | Password | None]
    ) -> None:
        """By mechanism. None removes one, and a user goes with the last."""
        authorize(principal, AclOperation.ALTER, CLUSTER)
        self._check(name, changes)
        texts = {mechanism: await self._hashed(mechanism, each) for mechanism, each in changes.items()}

        def decide() -> Changes:
            _, stored = self._table.get(name) or (name, {})
            if missing := [each for each, text in texts.items() if text is None and each not in stored]:
                raise ResourceNotFound(f"User {name!r} has no credential for {missing[0]} to delete.")
            left = {mechanism: text for mechanism, text in {**stored, **texts}.items() if text}
            return self._table.changing({self._table.key(name): [name, left] if left else None})

        await self._node.amend(decide)
        logger.info("Altered the credentials of user %r, for %s", name, principal.description)

    def _check(self, name: str, changes: Mapping[str, Credential | Password | None]) -> None:
        if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable():
            raise UnacceptableCredential(f"A user's name has 1 to {MAX_NAME_LENGTH:,} printable characters.")
        if name in self._accounts.in_file and any(changes.values()):
            raise UnacceptableCredential(
                f"User {name!r} is in cordwood.users.file, which wins. Change it with `cordwood users`."
            )
        if name in self._accounts.given and any(changes.values()):
            raise UnacceptableCredential(
                f"User {name!r} is in the broker's variables, which win. Change those."
            )
        for mechanism, each in changes.items():
            if mechanism not in DIGESTS:
                raise UnsupportedSaslMechanism(f"Unknown SCRAM mechanism. Use {' or '.join(DIGESTS)}.")
            if each and each.iterations not in LEGAL_ITERATIONS:
                raise UnacceptableCredential(
                    f"Give {LEGAL_ITERATIONS[0]} to {LEGAL_ITERATIONS[-1]} iterations."
                )
            if each and (not each[0] or (isinstance(each, Credential) and len(each.salt) > _MAX_SALT_BYTES)):
                raise UnacceptableCredential(
                    f"Give a password, with a salt of 1 to {_MAX_SALT_BYTES:,} bytes."
                )

    async def _hashed(self, mechanism: str, given: Credential | Password | None) -> str | None:
        if isinstance(given, Password):
            salt = self._node.env.random.randbytes(SALT_BYTES)
            given = await self._node.env.threads.run(derive, mechanism, given.text, salt, given.iterations)
        return given.as_text() if given else None

    def _note(self, old: Any, new: Any) -> None:
        name, stored = new or (old[0], {})
        self._accounts.store(name, {mechanism: Credential.of(text) for mechanism, text in stored.items()})
