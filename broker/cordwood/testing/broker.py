"""A broker for one test."""

from collections.abc import Mapping
from typing import ClassVar, Self

from cordwood.testing.deployment import Deployment
from cordwood.testing.faults import FaultHelpers
from cordwood.testing.settings import Settings
from cordwood.testing.waits import WaitHelpers
from cordwood_client.errors import CordwoodError


class Temporary(WaitHelpers, FaultHelpers):
    """What a broker and a cluster have in common."""

    running: ClassVar[list["Temporary"]] = []
    """All that are within their `with` block, for the pytest plugin."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._last_log = ""
        self._marks: dict[int, int] = {}

    def __enter__(self) -> Self:
        self._deployment.open()
        self._marks.clear()
        self.running.append(self)
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if self not in self.running:
            return
        self.running.remove(self)
        try:
            if error_type is None:
                self.check_faults()
        finally:
            self._deployment.close(lambda: setattr(self, "_last_log", self.log))

    def __repr__(self) -> str:
        where = f"on {self.bootstrap_servers}" if self._deployment.servers else "not running"
        return f"<{type(self).__name__} {where}>"

    @property
    def log(self) -> str:
        """What has been logged so far."""
        return self._log_since({}) if self._deployment.servers else self._last_log

    def reset(self) -> None:
        """Start afresh on the same ports: without topics, groups, denials or faults, on real time."""
        self._deployment.reset()

    def _begin_test(self) -> None:
        self._marks = {each.node_id: each.log_path.stat().st_size for each in self._scope}

    def _report(self) -> list[tuple[str, str]]:
        """The sections for a test that has failed."""
        try:
            with self._deployment.impatient():
                state = self.state()
        except CordwoodError as error:
            state = f"Not known. {error}"
        return [("Cordwood topics and groups", state), ("Cordwood broker log", self._log_since(self._marks))]

    def _log_since(self, marks: Mapping[int, int]) -> str:
        logs = {
            each.node_id: each.log_path.read_bytes()[marks.get(each.node_id, 0) :].decode(errors="replace")
            for each in self._scope
        }
        if not self._deployment.is_cluster:
            return logs[1]
        return "".join(f"--- broker {node_id}\n{text}" for node_id, text in logs.items())


class TemporaryBroker(Temporary):
    """A real broker on a free port, with a simulated clock. Its data lasts until the `with` block ends.

    `settings` are broker settings. The mode is `kafka` unless they set `cordwood.mode`. With `users`, which
    has their passwords, clients must sign in; with `tls` they must encrypt.
    """

    def __init__(
        self, settings: Settings | None = None, *, users: Mapping[str, str] | None = None, tls: bool = False
    ) -> None:
        super().__init__(Deployment(settings or {}, None, users or {}, tls=tls))
