import pytest

from tests.nodes.chain_control import start_automining_chain
from tests.support.anvil import AnvilUnavailableError


@pytest.fixture(scope="session")
def event_chain():
    """An anvil chain that mines only for a transaction, so that a test knows every event on it."""
    try:
        with start_automining_chain() as chain:
            yield chain
    except AnvilUnavailableError as reason:
        pytest.skip(str(reason))
