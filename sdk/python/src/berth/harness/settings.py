"""The options that both providers have."""

from pydantic import BaseModel, ConfigDict, Field

from ..models import NetworkPolicy

OFFLINE: NetworkPolicy = {"egress": {"default_action": "deny"}}
PUBLIC: NetworkPolicy = {"egress": {"default_action": "allow"}}


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    build_network_policy: NetworkPolicy = Field(
        default=PUBLIC, description="What a Dockerfile's steps, and the pulls and builds of Compose, may reach."
    )
    fork_services: bool = Field(
        default=True, description="Start a Compose task's services once, and give each attempt a copy of them."
    )
    prepare_timeout: float = Field(
        default=3600, gt=0, description="Seconds for a build, and for the services of a Compose task to become healthy."
    )
    queue_timeout: float = Field(default=24 * 3600, ge=0, description="Seconds for which a sandbox waits for room.")
    lease: float = Field(default=600, ge=10, description="Seconds for which sandboxes outlive the harness's host.")
