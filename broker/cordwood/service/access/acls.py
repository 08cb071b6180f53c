"""Kafka's access lists (KIP-11, KIP-290): what is valid, what a filter selects, and what is allowed."""

from collections import Counter
from collections.abc import Iterator

from cordwood.config import BrokerConfig
from cordwood_client.acl import CLUSTER_NAME, VOCABULARY, Acl, AclFilter
from cordwood_client.errors import InvalidRequest

MAX_NAME_LENGTH = 1000
_MAX_VERDICTS = 50_000
_ALLOWED_BY = {
    "DESCRIBE": ("READ", "WRITE", "DELETE", "ALTER"),
    "DESCRIBE_CONFIGS": ("ALTER_CONFIGS",),
}


def check_filter(wanted: Acl | AclFilter, refused: tuple[str, ...] = ("UNKNOWN",)) -> None:
    for field, words in VOCABULARY.items():
        legal = [each for each in words if each not in refused]
        if (word := getattr(wanted, field)) not in legal:
            raise InvalidRequest(f"Invalid {field.replace('_', ' ')} {word[:40]}. Use {', '.join(legal)}.")


def check_acl(acl: Acl) -> None:
    check_filter(acl, ("UNKNOWN", "ANY", "MATCH"))
    if not all(0 < len(each) <= MAX_NAME_LENGTH for each in (acl.name, acl.principal, acl.host)):
        raise InvalidRequest(f"A resource name, principal and host have 1 to {MAX_NAME_LENGTH:,} characters.")
    if acl.resource_type == "CLUSTER" and acl.name != CLUSTER_NAME:
        raise InvalidRequest(f"The only valid name for the CLUSTER resource is {CLUSTER_NAME}")
    if ":" not in acl.principal:
        raise InvalidRequest(f"The principal {acl.principal!r} has no type. Write it as User:NAME.")


def selects(wanted: AclFilter, acl: Acl) -> bool:
    if wanted.pattern_type == "MATCH":
        name = wanted.name
        applies = name is None or (
            name.startswith(acl.name) if acl.pattern_type == "PREFIXED" else acl.name in (name, "*")
        )
        return applies and selects(wanted._replace(name=None, pattern_type="ANY"), acl)
    return all(
        given == actual or given == ("ANY" if field in VOCABULARY else None)
        for field, given, actual in zip(Acl._fields, wanted, acl, strict=True)
    )


class AccessLists:
    """A deny beats any allow, and what is not allowed is refused."""

    def __init__(self, config: BrokerConfig) -> None:
        self._super_users = {each.strip() for each in config.super_users.split(";")}
        self._allows_unlisted = config.allow_everyone_if_no_acl_found
        self._by_pattern: dict[tuple[str, str, str], set[Acl]] = {}
        self._prefix_lengths: Counter[int] = Counter()
        self._verdicts: dict[tuple[object, ...], bool] = {}

    def replace(self, old: Acl | None, new: Acl | None) -> None:
        self._verdicts.clear()
        for acl, count in ((old, -1), (new, 1)):
            if acl:
                pattern = acl.resource_type, acl.pattern_type, acl.name
                self._by_pattern.setdefault(pattern, set()).symmetric_difference_update([acl])
                if not self._by_pattern[pattern]:
                    del self._by_pattern[pattern]
                self._prefix_lengths += Counter({len(acl.name): count * (acl.pattern_type == "PREFIXED")})

    def allows(
        self, user: str, host: str | None, operation: str, resource_type: str, name: str | None
    ) -> bool:
        """A name of None asks whether that is allowed on any resource of the type."""
        question = f"User:{user}", host, operation, resource_type, name
        if (verdict := self._verdicts.get(question)) is None:
            verdict = question[0] in self._super_users or self._decide(*question)
            if len(self._verdicts) >= _MAX_VERDICTS:
                self._verdicts.clear()
            if len(name or "") <= MAX_NAME_LENGTH:
                self._verdicts[question] = verdict
        return verdict

    def _decide(
        self, who: str, host: str | None, operation: str, resource_type: str, name: str | None
    ) -> bool:
        if name is None:
            # The NUL makes a name that only the prefix itself applies to.
            names = [
                f"{each}\0" * (how == "PREFIXED") or each
                for kind, how, each in self._by_pattern
                if kind == resource_type
            ]
            return any(self._decide(who, host, operation, resource_type, each) for each in ("\0", *names))
        if not (listed := list(self._applying(resource_type, name))):
            return self._allows_unlisted
        own = {
            (each.permission, each.operation)
            for each in listed
            if each.principal in (who, "User:*") and each.host in (host, "*")
        }
        is_denied = any(("DENY", each) in own for each in (operation, "ALL"))
        granting = (operation, "ALL", *_ALLOWED_BY.get(operation, ()))
        return not is_denied and any(("ALLOW", each) in own for each in granting)

    def _applying(self, resource_type: str, name: str) -> Iterator[Acl]:
        prefixes = (("PREFIXED", name[:length]) for length in self._prefix_lengths)
        for how, text in (("LITERAL", name), ("LITERAL", "*"), *prefixes):
            yield from self._by_pattern.get((resource_type, how, text), ())
