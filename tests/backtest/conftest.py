import pytest

from tests.support.chains import start_sandbox_chain


@pytest.fixture(scope="session")
def mining_chain():
    """A sandbox on which the tests mine empty blocks and advance the clock."""
    with start_sandbox_chain() as chain:
        yield chain
