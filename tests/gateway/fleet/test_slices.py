"""Caps on two replicas, which spend from slices that they lease."""

import time

import pytest
from sqlalchemy import select

from ledger.accounts.tables import organizations
from ledger.database import engine
from ledger.errors import UnavailableError
from loadtests.drills.calls import send
from loadtests.drills.deployment import frozen, together
from loadtests.drills.outages import processes_of, stopped
from tests.gateway.harness import eventually

SCOPES = ("organization", "endpoint", "key")


def test_an_ordinary_capped_call_needs_no_database(fleet):
    tenant, replica = fleet.new_tenant(), fleet.replicas[0]
    for scope in SCOPES:
        fleet.set_cap(tenant, 10**8, scope)
    assert send(replica, tenant).answered

    with frozen(*processes_of(fleet.postgres)):
        assert all(send(replica, tenant).answered for _ in range(50))


def test_two_replicas_take_turns_under_several_caps_that_have_room_for_one_call(fleet):
    tenant = fleet.new_tenant()
    for scope in SCOPES:
        fleet.set_cap(tenant, 400_000, scope)
        fleet.set_cap(tenant, 400_000, scope, "monthly")
    fleet.spread_changes()
    fleet.google.configure(delay_seconds=0.02)

    calls = together(lambda replica: send(replica, tenant, 0, None), fleet.replicas * 20)

    assert [call.outcome for call in calls] == ["200"] * 40
    assert fleet.google.tally().peak_in_flight == 1


def test_a_lowered_cap_reaches_a_replica_that_holds_a_large_slice(fleet):
    tenant, other = fleet.new_tenant(), fleet.replicas[1]
    fleet.set_cap(tenant, 10**9)
    fleet.spread_changes()
    assert send(other, tenant).answered

    fleet.set_cap(tenant, 1)

    assert eventually(lambda: send(other, tenant).outcome == "429 BUDGET_EXCEEDED", seconds=3)


def test_in_an_outage_a_call_too_large_for_the_slice_leaves_it_to_smaller_ones(fleet):
    tenant, replica = fleet.new_tenant(), fleet.replicas[0]
    fleet.set_cap(tenant, 1_000_000)
    assert send(replica, tenant).answered

    with stopped(fleet.postgres):
        time.sleep(0.6)
        assert send(replica, tenant, 0, None).outcome == "503 BUDGET_UNAVAILABLE"
        assert send(replica, tenant).answered


async def test_a_host_that_falls_silent_in_a_transaction_loses_its_locks(fleet, monkeypatch):
    monkeypatch.setattr(engine, "SILENT_TRANSACTION_SECONDS", 0.3)
    tenant, calls = fleet.new_tenant(), []
    fleet.set_cap(tenant, 1_000_000)
    silent_host = engine.open_database(fleet.postgres.url)

    def lock_and_say_no_more(tx):
        tx.execute(select(organizations).filter_by(id=tenant.id).with_for_update())
        calls.append(send(fleet.replicas[0], tenant))

    with pytest.raises(UnavailableError):
        await silent_host.write(lock_and_say_no_more)
    await silent_host.close()

    assert [call.outcome for call in calls] == ["200"]
