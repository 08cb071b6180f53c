"""Signing in, against a users file that is read again whenever it changes."""

import asyncio
import hmac
import logging
import secrets
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cordwood.platform import Threads
from cordwood.service.access.principals import Account
from cordwood.service.access.scram import ITERATIONS, SALT_BYTES, Credential, derive, wrong_password
from cordwood.service.access.users import User, read_users
from cordwood_client.errors import InvalidConfig

logger = logging.getLogger(__name__)

_RELOAD_SECONDS = 1
_PLAIN_CHECKED_BY = "SCRAM-SHA-256"


class Accounts:
    def __init__(self, users_file: str | None) -> None:
        self._path = Path(users_file) if users_file else None
        self._users: dict[str, User] = {}
        self._accounts: dict[str, Account] = {}
        self._secret = secrets.token_bytes(32)
        self._proven: dict[str, bytes] = {}
        """A keyed digest of each password that has passed. HTTP sends it with every request."""
        # A thread of its own, so that a flood of guesses cannot hold up reads from the disk.
        self._hashing = ThreadPoolExecutor(1, thread_name_prefix="cordwood-sign-in")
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
        finally:
            self._hashing.shutdown(wait=False, cancel_futures=True)

    def credential(self, name: str, mechanism: str) -> Credential:
        """An unknown user gets a steady one that no password fits, so that names cannot be probed."""
        if user := self._users.get(name):
            return user.credentials[mechanism]
        return Credential(
            self._digest(f"{mechanism} {name}")[:SALT_BYTES], ITERATIONS, self._secret, self._secret
        )

    def account(self, name: str) -> Account | None:
        """Take it when `credential` is taken: it is revoked if that stops being the user's."""
        return self._accounts.get(name)

    async def sign_in(self, name: str, password: str) -> Account:
        account, known = self.account(name), self.credential(name, _PLAIN_CHECKED_BY)
        digest = self._digest(password)
        if account and hmac.compare_digest(self._proven.get(name, b""), digest):
            return account
        offered = await asyncio.get_running_loop().run_in_executor(
            self._hashing, derive, _PLAIN_CHECKED_BY, password, known.salt, known.iterations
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
        for name, before in self._users.items():
            if name not in users or users[name].credentials != before.credentials:
                self._accounts.pop(name).revoked = True
                self._proven.pop(name, None)
        for name, user in users.items():
            self._accounts.setdefault(name, Account(name, user.role)).role = user.role
        self._users = users
