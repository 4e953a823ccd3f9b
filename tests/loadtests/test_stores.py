import pytest
import redis
from sqlalchemy import text

from ledger.database.engine import open_database
from ledger.errors import UnavailableError


async def test_postgres_comes_back_on_its_port_with_its_data(postgres):
    database = open_database(postgres.create_database())
    await database.write(lambda tx: tx.execute(text("CREATE TABLE kept AS SELECT 7 AS n")))

    postgres.stop()
    try:
        with pytest.raises(UnavailableError):
            await database.read(lambda tx: tx.scalar(text("SELECT n FROM kept")))
    finally:
        postgres.start()

    assert await database.read(lambda tx: tx.scalar(text("SELECT n FROM kept"))) == 7
    await database.close()


def test_redis_comes_back_on_its_port_empty(redis_server):
    with redis.from_url(redis_server.url) as client:
        client.set("lost", 1)
    redis_server.stop()
    redis_server.start()
    with redis.from_url(redis_server.url) as client:
        assert client.get("lost") is None
