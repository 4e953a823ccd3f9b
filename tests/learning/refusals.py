import pytest

from ledger.errors import LedgerError


async def code_of(work):
    """The code of the error that the work must raise."""
    with pytest.raises(LedgerError) as refusal:
        await work
    return refusal.value.code
