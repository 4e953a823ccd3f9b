from gateway.cli import following


async def test_the_reading_that_is_taken_as_time_runs_out_is_still_given(monkeypatch):
    monkeypatch.setattr(following, "POLL_SECONDS", 0.02)
    taken = [0]

    async def read():
        taken.append(len(taken))
        return taken[-1]

    assert [each async for each in following.readings(read, 0, 0.01)] == taken
