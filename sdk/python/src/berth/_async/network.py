"""Secrets, egress profiles, and the checks and the audit log of network policies."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing
from datetime import datetime
from typing import Literal

from .._wire import ADMIN, decode, given, segment, timestamp
from ..models import (
    AuditRecord,
    AwsKeyPair,
    Destination,
    EgressProfile,
    NetworkPolicy,
    OAuthClient,
    PolicyDecision,
    RateLimit,
    Secret,
    StoreReference,
)
from .transport import AsyncTransport, new_key


class AsyncSecrets:
    """A secret stays outside the VM, and no call returns its value."""

    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def create(
        self,
        name: str,
        value: str | None = None,
        *,
        hosts: Sequence[str],
        aws: AwsKeyPair | None = None,
        oauth2: OAuthClient | None = None,
        reference: StoreReference | None = None,
        headers: Sequence[str] | None = None,
        query_parameters: Sequence[str] | None = None,
        scope: str | None = None,
        rate_limit: RateLimit | None = None,
    ) -> Secret:
        """Stores a `value`, an AWS key pair, an OAuth client or a reference, for requests to `hosts`."""
        body = given(name=name, value=value, hosts=hosts, aws=aws, oauth2=oauth2, reference=reference)
        body |= given(headers=headers, query_parameters=query_parameters, scope=scope, rate_limit=rate_limit)
        return decode(Secret, await self._transport.call("POST", "/v1/secrets", body, headers=new_key()))

    def list(self, *, name: str | None = None) -> AsyncIterator[Secret]:
        return self._transport.pages(Secret, "/v1/secrets", {"name": name})

    async def get(self, secret_id: str) -> Secret:
        return await self._transport.get(Secret, f"/v1/secrets/{segment(secret_id)}")

    async def update(
        self,
        secret_id: str,
        value: str | None = None,
        *,
        hosts: Sequence[str] | None = None,
        aws: AwsKeyPair | None = None,
        oauth2: OAuthClient | None = None,
        reference: StoreReference | None = None,
        headers: Sequence[str] | None = None,
        query_parameters: Sequence[str] | None = None,
        rate_limit: RateLimit | Literal["clear"] | None = None,
    ) -> Secret:
        body = given(value=value, hosts=hosts, aws=aws, oauth2=oauth2, reference=reference)
        body |= given(headers=headers, query_parameters=query_parameters)
        body |= {"rate_limit": None} if rate_limit == "clear" else given(rate_limit=rate_limit)
        path = f"/v1/secrets/{segment(secret_id)}"
        return decode(Secret, await self._transport.call("PUT", path, body, headers=new_key()))

    async def delete(self, secret_id: str) -> None:
        await self._transport.call("DELETE", f"/v1/secrets/{segment(secret_id)}")


class AsyncNetwork:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def check(
        self,
        url: str,
        *,
        method: str | None = None,
        address: str | None = None,
        sandbox_id: str | None = None,
        template: str | None = None,
        scope: str | None = None,
        network_policy: NetworkPolicy | None = None,
        egress_profiles: Sequence[str] | None = None,
        secrets: Mapping[str, str] | None = None,
    ) -> PolicyDecision:
        """Explains what a sandbox's policy, or the one given, decides about a URL. Nothing is sent to that URL."""
        body = given(url=url, method=method, address=address, sandbox_id=sandbox_id, template=template, scope=scope)
        body |= given(network_policy=network_policy, egress_profiles=egress_profiles, secrets=secrets)
        return decode(PolicyDecision, await self._transport.call("POST", "/v1/network-policy:check", body))

    async def ca_certificate(self) -> str:
        """The root that guests trust for decrypted TLS, as PEM."""
        return (await self._transport.request("GET", "/v1/ca.pem")).text

    async def profiles(self) -> list[EgressProfile]:
        return await self._transport.get(list[EgressProfile], f"{ADMIN}/egress-profiles")

    async def set_profile(
        self, name: str, allow: Sequence[Destination], *, tls_interception_exemptions: Sequence[Destination] = ()
    ) -> EgressProfile:
        body = {"allow": allow, "tls_interception_exemptions": tls_interception_exemptions}
        path = f"{ADMIN}/egress-profiles/{segment(name)}"
        return decode(EgressProfile, await self._transport.call("PUT", path, body))

    async def delete_profile(self, name: str) -> None:
        await self._transport.call("DELETE", f"{ADMIN}/egress-profiles/{segment(name)}")

    def audit(
        self,
        *,
        sandbox_id: str | None = None,
        kind: str | None = None,
        since: datetime | None = None,
        host: str | None = None,
    ) -> AsyncIterator[AuditRecord]:
        """The audit log, with the newest record first. `host` is any part of a host's name."""
        query = {"sandbox_id": sandbox_id, "kind": kind, "since": timestamp(since), "host": host}
        return self._transport.pages(AuditRecord, "/v1/audit", query)

    async def follow_audit(
        self, *, sandbox_id: str | None = None, kind: str | None = None, after: int | None = None
    ) -> AsyncIterator[AuditRecord]:
        """Each record as it is written, from now or after the one with that `sequence`."""
        query = {"sandbox_id": sandbox_id, "kind": kind}
        async with aclosing(self._transport.follow_log("/v1/audit", after, query)) as events:
            async for event in events:
                yield decode(AuditRecord, event.data)
