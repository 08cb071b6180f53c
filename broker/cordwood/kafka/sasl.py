"""Signing in with SASL: PLAIN and SCRAM. A connection gets one attempt, and may later repeat it (KIP-368)."""

import asyncio
import logging

from cordwood.kafka.api import Call, Later, Reply, error_fields, handles
from cordwood.kafka.session import Session, SignInStep
from cordwood.protocol.codec import Message
from cordwood.service import Service
from cordwood.service.access import Account, Accounts
from cordwood.service.access.scram import ScramExchange, wrong_password
from cordwood_client.errors import IllegalSaslState, SaslAuthenticationFailed, UnsupportedSaslMechanism

logger = logging.getLogger(__name__)

_FAILURE_SECONDS = 0.1


@handles("sasl_handshake", key=17, versions=(0, 1), before_sign_in=True)
async def sasl_handshake(call: Call, request: Message) -> Message:
    session, mechanism = call.session, request["mechanism"]
    is_repeat = not session.must_sign_in
    if not session.has_sasl or session.sign_in_step or (is_repeat and call.version == 0):
        session.ends = session.has_sasl
        return {"error_code": IllegalSaslState.code}
    enabled = call.service.config.sasl_enabled_mechanisms
    if mechanism not in enabled or (is_repeat and mechanism != session.mechanism):
        await _turn_away(session)
        return {"error_code": UnsupportedSaslMechanism.code, "mechanisms": enabled}
    accounts = call.service.accounts
    session.sign_in_step = _plain(accounts) if mechanism == "PLAIN" else _scram(accounts, mechanism)
    session.mechanism, session.bare_tokens = mechanism, call.version == 0
    return {"mechanisms": enabled}


@handles("sasl_authenticate", key=36, versions=(0, 2), before_sign_in=True)
async def sasl_authenticate(call: Call, request: Message) -> Message:
    try:
        token = await _answer(call.service, call.session, request["auth_bytes"])
    except (IllegalSaslState, SaslAuthenticationFailed) as error:
        return error_fields(error)
    lifetime_ms = 0 if call.session.sign_in_step else max(0, call.service.config.connections_max_reauth_ms)
    return {"auth_bytes": token, "session_lifetime": lifetime_ms}


def answer_bare_token(service: Service, session: Session, token: bytes) -> Later:
    async def answer() -> Reply:
        try:
            return [await _answer(service, session, token)]
        except SaslAuthenticationFailed:
            return []  # This form has no way to carry an error.

    return answer


async def _answer(service: Service, session: Session, token: bytes) -> bytes:
    if session.sign_in_step is None:
        session.ends = session.must_sign_in
        raise IllegalSaslState("No sign-in is under way. It starts with SaslHandshake, on a SASL listener.")
    try:
        reply, account = await session.sign_in_step(token)
        if account and session.account and account.name != session.account.name:
            raise SaslAuthenticationFailed("Cannot change principals during re-authentication. Connect anew.")
    except SaslAuthenticationFailed:
        await _turn_away(session)
        raise
    if account:
        session.account, session.sign_in_step, session.bare_tokens = account, None, False
        if (lifetime_ms := service.config.connections_max_reauth_ms) > 0:
            session.expires_at = service.env.clock.monotonic() + lifetime_ms / 1000
    return reply


async def _turn_away(session: Session) -> None:
    # The name stays out of the log too: people type passwords there.
    logger.warning("A sign-in from %s failed", session.client)
    session.ends = True
    await asyncio.sleep(_FAILURE_SECONDS)


def _plain(accounts: Accounts) -> SignInStep:
    async def step(token: bytes) -> tuple[bytes, Account]:
        try:
            acting_for, name, password = token.decode().split("\0")
        except ValueError:
            raise SaslAuthenticationFailed(
                "The PLAIN message is malformed. Check the client's sasl.mechanism."
            ) from None
        if acting_for not in ("", name):
            raise SaslAuthenticationFailed("Acting for another user is not supported.")
        return b"", await accounts.sign_in(name, password)

    return step


def _scram(accounts: Accounts, mechanism: str) -> SignInStep:
    exchange = ScramExchange(mechanism, lambda name: accounts.credential(name, mechanism))
    challenged, account = False, None

    async def step(token: bytes) -> tuple[bytes, Account | None]:
        nonlocal challenged, account
        if not challenged:
            challenge = exchange.challenge(token)
            challenged, account = True, accounts.account(exchange.user)
            return challenge, None
        signature = exchange.conclude(token)
        if account is None or account.revoked:
            raise wrong_password()
        return signature, account

    return step
