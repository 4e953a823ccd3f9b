"""Who is asking, and what each role may do."""

from typing import Literal

import msgspec

from ledger.errors import ForbiddenError, NotFoundError

Role = Literal["operator", "admin", "developer", "gateway"]
Scope = Literal[
    "evals:read",
    "evals:run",
    "learning:calibration-ingest",
    "learning:ingest",
    "skills:read",
    "skills:write",
    "traces:read",
    "usage:read",
]


class Actor(msgspec.Struct, frozen=True):
    # What the records call this actor: a token's id, or who ran a command.
    name: str
    role: Role
    organization_id: str | None = None
    scopes: tuple[Scope, ...] = ()
    # Only a gateway key has one.
    endpoint_id: str | None = None

    @property
    def is_operator(self) -> bool:
        return self.role == "operator"

    def require_operator(self) -> None:
        if not self.is_operator:
            raise ForbiddenError("Only the operator may do this.")

    def require_member(self, organization_id: str) -> None:
        """Another tenant's organization looks the same as one that does not exist."""
        if self.role == "gateway":
            raise ForbiddenError(
                "A gateway key only calls models and gives feedback. Use an admin token."
            )
        if not self.is_operator and organization_id != self.organization_id:
            raise NotFoundError("There is no such organization.")

    def require_admin(self, organization_id: str) -> None:
        self.require_member(organization_id)
        if self.role == "developer":
            raise ForbiddenError("Only an admin of the organization may do this.")

    def require_scope(self, organization_id: str, scope: Scope) -> None:
        """Admins and the operator hold every scope."""
        self.require_member(organization_id)
        if self.role == "developer" and scope not in self.scopes:
            raise ForbiddenError(f"This token lacks the {scope} scope.", code="missing_scope")
