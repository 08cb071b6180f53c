"""Who a caller is: a user of the file or of the cluster, the holder of a certificate, or anyone."""

import asyncio
import hmac
import logging
import secrets
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from cordwood.config import BrokerConfig
from cordwood.config.principal_mapping import PrincipalMapper, distinguished_name
from cordwood.platform import Threads
from cordwood.service.access.acls import AccessLists
from cordwood.service.access.principals import ANONYMOUS_NAME, Account, Role
from cordwood.service.access.scram import DIGESTS, ITERATIONS, SALT_BYTES, Credential, derive, wrong_password
from cordwood.service.access.users import ROLES, User, new_user, read_users
from cordwood_client.errors import InvalidConfig

logger = logging.getLogger(__name__)

_RELOAD_SECONDS = 1


class Accounts:
    def __init__(self, config: BrokerConfig, lists: AccessLists | None, passwords: Mapping[str, str]) -> None:
        self._path = Path(config.users_file) if config.users_file else None
        self._lists = lists
        self._mapper = PrincipalMapper(config.ssl_principal_mapping_rules if lists else "")
        self._default_role = ROLES.get(config.users_default_role, Role.ADMIN if lists else Role.READ_WRITE)
        self._anonymous = Account(ANONYMOUS_NAME, Role.ADMIN, lists=lists)
        self.in_file: dict[str, User] = {}
        self.given = {name: new_user(Role.ADMIN, each) for name, each in passwords.items()}
        self._stored: dict[str, User] = {}
        self._users: dict[str, User] = {}
        """Of all three, in that order of precedence."""
        self._accounts: dict[str, Account] = {}
        self._secret = secrets.token_bytes(32)
        self._proven: dict[str, bytes] = {}
        """A keyed digest of each password that has passed. HTTP sends it with every request."""
        # A thread of its own, so that a flood of guesses cannot hold up reads from the disk.
        self._hashing = ThreadPoolExecutor(1, thread_name_prefix="cordwood-sign-in")
        for name in self.given:
            self._update(name)
        if self._path:
            self._adopt(read_users(self._path))

    async def keep_current(self, threads: Threads) -> None:
        complaint = None
        try:
            while self._path:
                await asyncio.sleep(_RELOAD_SECONDS)
                try:
                    self._adopt(await threads.run(read_users, self._path))
                    complaint = None
                except InvalidConfig as error:
                    if complaint != str(error):
                        logger.error("The users stay as they were. %s", error)
                    complaint = str(error)
            await asyncio.Event().wait()  # Users without a file need the thread too.
        finally:
            self._hashing.shutdown(wait=False, cancel_futures=True)

    def store(self, name: str, credentials: Mapping[str, Credential]) -> None:
        """Take note of a user who is kept in the cluster, or without credentials is no longer."""
        self._stored.pop(name, None)
        if credentials:
            self._stored[name] = User(self._default_role, credentials)
        self._update(name)

    def without_sign_in(self, certificate: Mapping[str, Any] | None) -> Account | None:
        """For a listener that asks for none. None if no rule gives the certificate a name."""
        if not certificate:
            return self._anonymous
        name = self._mapper.name_of(distinguished_name(certificate["subject"]))
        return None if name is None else Account(name, Role.ADMIN, lists=self._lists)

    def credential(self, name: str, mechanism: str) -> Credential:
        """An unknown user gets a steady one that no password fits, so that names cannot be probed."""
        if (user := self._users.get(name)) and mechanism in user.credentials:
            return user.credentials[mechanism]
        return Credential(
            self._digest(f"{mechanism} {name}")[:SALT_BYTES], ITERATIONS, self._secret, self._secret
        )

    def account(self, name: str) -> Account | None:
        """Take it when `credential` is taken: it is revoked if that stops being the user's."""
        return self._accounts.get(name)

    async def sign_in(self, name: str, password: str) -> Account:
        mechanism = min(self._users[name].credentials if name in self._users else DIGESTS)
        account, known = self.account(name), self.credential(name, mechanism)
        digest = self._digest(password)
        if account and hmac.compare_digest(self._proven.get(name, b""), digest):
            return account
        offered = await asyncio.get_running_loop().run_in_executor(
            self._hashing, derive, mechanism, password, known.salt, known.iterations
        )
        if (
            account is None
            or account.revoked
            or not hmac.compare_digest(offered.stored_key, known.stored_key)
        ):
            raise wrong_password()
        self._proven[name] = digest
        return account

    def _digest(self, text: str) -> bytes:
        return hmac.digest(self._secret, text.encode(), "sha256")

    def _adopt(self, users: dict[str, User]) -> None:
        before, self.in_file = self.in_file, users
        for name in {*before, *users}:
            self._update(name)

    def _update(self, name: str) -> None:
        before, user = (
            self._users.pop(name, None),
            self.in_file.get(name) or self.given.get(name) or self._stored.get(name),
        )
        if before and not (user and before.credentials.items() <= user.credentials.items()):
            self._accounts.pop(name).revoked = True
            self._proven.pop(name, None)
        if user:
            self._users[name] = user
            account = self._accounts.setdefault(name, Account(name, user.role))
            is_super_user = name in self.in_file and user.role is Role.ADMIN
            account.role, account.lists = user.role, None if is_super_user else self._lists
