import asyncio
from typing import get_args

import pytest
from sqlalchemy import select

from ledger.accounts.actors import Actor, Scope
from ledger.accounts.bindings import create_binding, list_bindings
from ledger.accounts.endpoints import change_endpoint, create_endpoint, get_endpoint
from ledger.accounts.organizations import (
    OrganizationChange,
    change_organization,
    create_organization,
    list_organizations,
)
from ledger.accounts.resources import assign_resource, first_unowned, unassign_resource
from ledger.accounts.revision import current_revision
from ledger.accounts.tables import tokens
from ledger.accounts.tokens import authenticate, issue_token, list_tokens, revoke_token
from ledger.errors import (
    ConflictError,
    ForbiddenError,
    InvalidError,
    LedgerError,
    NotFoundError,
    UnauthorizedError,
)


async def refusal_of(call):
    try:
        await call
    except LedgerError as error:
        return type(error)
    return None


async def test_each_role_may_do_its_own_work_and_no_more(books, neighbour, operator, database):
    owner = books.organization_id
    no, hidden = ForbiddenError, NotFoundError
    actors = [
        operator,
        books.admin,
        Actor("developer", "developer", owner, get_args(Scope)),
        Actor("key", "gateway", owner),
        neighbour.admin,
    ]
    for work, arguments, expected in [
        (get_endpoint, (owner, books.endpoint_id), [None, None, None, no, hidden]),
        (list_tokens, (owner,), [None, None, no, no, hidden]),
        (issue_token, (owner, "admin", "x"), [None, None, no, no, hidden]),
        (issue_token, (None, "operator", "x"), [None, no, no, no, no]),
        (create_binding, (owner, "x", "managed"), [None, no, no, no, hidden]),
        (change_organization, (owner, OrganizationChange()), [None, no, no, no, hidden]),
        (assign_resource, (owner, "files/x"), [None, no, no, no, hidden]),
        (list_organizations, (), [None, no, no, no, no]),
    ]:
        found = [await refusal_of(database.write(work, actor, *arguments)) for actor in actors]
        assert found == expected, work.__name__


async def test_another_tenants_ids_do_not_exist_under_ones_own(books, neighbour, database):
    admin, owner = books.admin, books.organization_id
    (theirs,) = await database.read(list_bindings, neighbour.admin, neighbour.organization_id)
    token = (await database.read(list_tokens, neighbour.admin, neighbour.organization_id))[0]
    for call in (
        database.write(create_endpoint, admin, owner, "x", theirs.id),
        database.write(change_endpoint, admin, owner, books.endpoint_id, theirs.id),
        database.write(revoke_token, admin, owner, token.id),
        database.write(
            issue_token, admin, owner, "gateway", "x", endpoint_id=neighbour.endpoint_id
        ),
    ):
        assert await refusal_of(call) is NotFoundError


async def test_a_token_is_not_stored_and_works_until_it_is_revoked(books, database):
    owner = books.organization_id
    issued = await database.write(
        issue_token, books.admin, owner, "developer", "ci", scopes=["usage:read"]
    )
    actor = await database.read(authenticate, issued.secret)
    assert (actor.role, actor.organization_id, actor.scopes) == (
        "developer",
        owner,
        ("usage:read",),
    )
    assert issued.secret not in repr([tuple(row) for row in await books.rows(select(tokens))])
    before = await database.read(current_revision)

    await database.write(revoke_token, books.admin, owner, issued.id)

    assert await refusal_of(database.read(authenticate, issued.secret)) is UnauthorizedError
    assert await database.read(current_revision) > before


async def test_a_suspended_organizations_tokens_are_refused(database, first, operator):
    suspend = OrganizationChange(suspended=True)
    await database.write(change_organization, operator, first.organization_id, suspend)
    assert await refusal_of(database.read(authenticate, first.admin_token)) is ForbiddenError
    assert (await database.read(authenticate, first.operator_token)).is_operator


async def test_a_name_goes_to_one_of_those_who_race_for_it(database, operator, keys):
    def create(name):
        return refusal_of(database.write(create_organization, operator, keys, name))

    results = await asyncio.gather(*(create(name) for name in ("acme", " acme", "acme\n")))
    assert (results.count(None), results.count(ConflictError)) == (1, 2)
    assert {await create(name) for name in ("", "a\nb", "a\0", "x" * 101)} == {InvalidError}


@pytest.mark.parametrize(
    ("name", "owned"),
    [
        ("files/mine", True),
        ("files/unknown", False),
        ("gs://bucket/a/b.pdf", True),
        ("gs://bucket/theirs/b.pdf", False),
        ("gs://bucket/a/../theirs/b.pdf", False),
        ("gs://bucket-two/b.pdf", False),
    ],
)
async def test_the_most_specific_record_says_who_owns_a_resource(
    books, neighbour, database, operator, name, owned
):
    for mine in ("https://generativelanguage.googleapis.com/v1beta/files/mine", "gs://bucket/"):
        await database.write(assign_resource, operator, books.organization_id, mine)
    await database.write(
        assign_resource, operator, neighbour.organization_id, "gs://bucket/theirs/"
    )
    unowned = await database.read(first_unowned, books.organization_id, [name])
    assert unowned == (None if owned else name)


async def test_a_resource_has_one_owner_at_a_time(books, neighbour, database, operator):
    ours, theirs = books.organization_id, neighbour.organization_id
    await database.write(assign_resource, operator, ours, "files/a")
    with pytest.raises(ConflictError):
        await database.write(assign_resource, operator, theirs, "files/a")
    await database.write(unassign_resource, operator, ours, "files/a")
    await database.write(assign_resource, operator, theirs, "files/a")
    assert await database.read(first_unowned, ours, ["files/a"]) == "files/a"
