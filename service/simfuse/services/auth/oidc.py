"""Verify bearer JWTs from the OpenID Connect issuer of the settings."""

import math
import time
from threading import Lock
from typing import Any, get_args

import httpx
import jwt

from simfuse.errors import Forbidden, Unauthorized, Unavailable
from simfuse.logs import log_failure
from simfuse.services.auth.api_keys import MAX_EXPIRY_TIMESTAMP
from simfuse.settings import SECURE_URL_PATTERN, Settings
from simfuse.store.control.keys import TOKEN_ID_PREFIX, Key, Scope

# No HMAC: with it, anyone could sign with the issuer's public key.
ALGORITHMS = [
    *(f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)),
    "EdDSA",
]
ALL_DATASETS = "*"
LEEWAY_SECONDS = 5
REFRESH_SECONDS = 300
MAX_STALE_SECONDS = 3600  # how long signing keys are used while the issuer is unreachable
RETRY_SECONDS = 2  # so that unknown key ids cannot flood the issuer


class TokenVerifier:
    """Verifies tokens against a cached copy of the issuer's signing keys."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._signing_keys: dict[str | None, jwt.PyJWK] = {}
        self._fetched_at = self._attempted_at = -math.inf
        self._fetch_lock = Lock()

    def authenticate_token(self, token: str) -> Key:
        """Return the caller that `token` identifies.

        Raises `Unauthorized` if the token is invalid, `Forbidden` if it grants no scope, and
        `Unavailable` if the signing keys cannot be fetched.
        """
        settings, claims = self._settings, self._verify_token(token)
        claim_names = [name.strip() for name in settings.oidc_scope_claim.split(",")]
        granted = {value for name in claim_names for value in _get_claim_values(claims, name)}
        scopes = [scope for scope in get_args(Scope) if f"simfuse:{scope}" in granted]
        if not scopes:
            raise Forbidden(
                f"The token's claims {claim_names} contain none of "
                "simfuse:read, simfuse:write and simfuse:admin."
            )
        datasets = _get_claim_values(claims, settings.oidc_datasets_claim)
        return Key(
            id=TOKEN_ID_PREFIX + claims["sub"],
            name=str(claims.get("preferred_username", claims["sub"])),
            scope=scopes[-1],
            datasets=None if ALL_DATASETS in datasets else datasets,
            expires_at=min(int(claims["exp"]), MAX_EXPIRY_TIMESTAMP),
        )

    def _verify_token(self, token: str) -> dict[str, Any]:
        try:
            return jwt.decode(
                token,
                self._get_signing_key(jwt.get_unverified_header(token).get("kid")),
                algorithms=ALGORITHMS,
                issuer=self._settings.oidc_issuer,
                audience=self._settings.oidc_audience,
                leeway=LEEWAY_SECONDS,
                options={"require": ["exp", "iss", "aud", "sub"]},
            )
        except jwt.PyJWTError as error:
            cause = str(error).encode(errors="replace").decode().rstrip(".")
            raise Unauthorized(f"The token is not valid: {cause}.") from None

    def _get_signing_key(self, key_id: str | None) -> jwt.PyJWK:
        is_known = key_id in self._signing_keys
        needs_refresh = not is_known or time.monotonic() - self._fetched_at > REFRESH_SECONDS
        if needs_refresh and self._fetch_lock.acquire(blocking=not is_known):
            try:
                self._refresh_signing_keys()
            finally:
                self._fetch_lock.release()
        if time.monotonic() - self._fetched_at > MAX_STALE_SECONDS:
            raise Unavailable(
                "The issuer (identity provider) cannot be reached, so tokens cannot be verified."
            )
        if (signing_key := self._signing_keys.get(key_id)) is None:
            raise Unauthorized("The token is not signed with one of the issuer's keys.")
        return signing_key

    def _refresh_signing_keys(self) -> None:
        if time.monotonic() - self._attempted_at < RETRY_SECONDS:
            return
        try:
            self._signing_keys = _fetch_signing_keys(str(self._settings.oidc_issuer))
            self._fetched_at = time.monotonic()
        except (httpx.HTTPError, jwt.PyJWTError, ValueError, KeyError) as error:
            log_failure("the issuer's keys were not read", error)
        self._attempted_at = time.monotonic()


def _fetch_signing_keys(issuer: str) -> dict[str | None, jwt.PyJWK]:
    discovery_url = f"{issuer.rstrip('/')}/.well-known/openid-configuration"
    jwks_url = httpx.get(discovery_url).raise_for_status().json()["jwks_uri"]
    if not SECURE_URL_PATTERN.match(jwks_url):
        raise ValueError("the issuer's keys are not served over TLS")
    key_set = jwt.PyJWKSet.from_dict(httpx.get(jwks_url).raise_for_status().json())
    signing_keys = {key.key_id: key for key in key_set.keys if key.public_key_use != "enc"}
    # A token need not name the key of an issuer that has only one.
    return signing_keys | (
        {None: next(iter(signing_keys.values()))} if len(signing_keys) == 1 else {}
    )


def _get_claim_values(claims: dict[str, Any], name: str) -> list[str]:
    """Return a claim's list items or space-separated words.

    Dots in `name` select nested claims, as in `realm_access.roles`.
    """
    value: Any = claims
    for part in [name] if name in claims else name.split("."):
        if not isinstance(value, dict) or part not in value:
            return []
        value = value[part]
    if isinstance(value, str):
        return value.split()
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []
