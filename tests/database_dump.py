"""All that a database holds, to show that nothing changed or that some text is not in it."""

from sqlalchemy import select

from gateway.schema import metadata


def every_row(tx):
    """Each table's rows, as sorted text. A Row's own repr would cut long values short."""
    return {
        table.name: sorted(repr(tuple(row)) for row in tx.execute(select(table)))
        for table in metadata.sorted_tables
    }
