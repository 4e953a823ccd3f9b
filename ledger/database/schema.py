"""The metadata that every package adds its own tables to, and the columns they share."""

from sqlalchemy import BigInteger, Column, ForeignKey, Integer, MetaData, String

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)

# SQLite numbers rows by itself only when the key's type is spelled INTEGER.
Serial = BigInteger().with_variant(Integer, "sqlite")


def text(name: str, *, nullable: bool = False) -> Column[str]:
    return Column(name, String, nullable=nullable)


def number(name: str, *, nullable: bool = False) -> Column[int]:
    return Column(name, BigInteger, nullable=nullable)


def reference(name: str, table: str, *, nullable: bool = False) -> Column[str]:
    return Column(name, String, ForeignKey(f"{table}.id"), nullable=nullable, index=True)


def identifier() -> Column[str]:
    return Column("id", String, primary_key=True)
