"""The user's name for a client's certificate: its subject, rewritten by ssl.principal.mapping.rules."""

import re
from collections.abc import Sequence
from typing import TypeAlias

from cordwood_client.errors import InvalidConfig

Subject: TypeAlias = Sequence[Sequence[tuple[str, str]]]
"""As `ssl` gives it."""

_RULE = re.compile(r"\s*(?:DEFAULT|RULE:((?:\\.|[^\\/])*)/((?:\\.|[^\\/])*)/([LU]?))\s*(?:,|$)")
_KEYWORDS = {
    "commonName": "CN", "localityName": "L", "stateOrProvinceName": "ST", "organizationName": "O",
    "organizationalUnitName": "OU", "countryName": "C", "streetAddress": "STREET", "domainComponent": "DC",
    "userId": "UID",
}  # fmt: skip
_EMAIL_OID, _IA5_STRING = "1.2.840.113549.1.9.1", 0x16


def distinguished_name(subject: Subject) -> str:
    """In the form of RFC 2253, as Java writes it."""
    return ",".join("+".join(_attribute(*each) for each in part) for part in reversed(subject))


def _attribute(name: str, value: str) -> str:
    if name == "emailAddress":
        return f"{_EMAIL_OID}=#{_IA5_STRING:02x}{len(value):02x}{value.encode().hex()}"
    return f"{_KEYWORDS.get(name, name)}=" + re.sub(r'[,+"\\<>;=#]|^ | $', r"\\\g<0>", value)


class PrincipalMapper:
    def __init__(self, rules: str) -> None:
        self._rules: list[tuple[re.Pattern[str], str, str]] = []
        rest = rules.strip() or "DEFAULT"
        try:
            while rest and (rule := _RULE.match(rest)):
                pattern, replacement, case = (
                    rule.groups("") if rule[1] is not None else ("(?s)(.*)", "$1", "")
                )
                template = re.sub(r"\\(.)|\$(\d)", _in_pythons_form, replacement)
                (compiled := re.compile(pattern)).sub(template, "")
                self._rules.append((compiled, template, case))
                rest = rest[rule.end() :]
        except re.error as error:
            raise InvalidConfig(f"ssl.principal.mapping.rules has a bad pattern: {error}.") from None
        if rest:
            raise InvalidConfig(
                f"ssl.principal.mapping.rules cannot be read from {rest[:80]!r} on. Write DEFAULT or "
                "RULE:pattern/replacement/, with commas between them."
            )

    def name_of(self, distinguished: str) -> str | None:
        """None if no rule applies."""
        for pattern, template, case in self._rules:
            if found := pattern.fullmatch(distinguished):
                name = found.expand(template)
                return {"L": name.lower(), "U": name.upper()}.get(case, name)
        return None


def _in_pythons_form(found: re.Match[str]) -> str:
    return rf"\g<{found[2]}>" if found[2] else found[1].replace("\\", r"\\")
