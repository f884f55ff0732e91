import pytest

from tests.paper.harness import PaperHarness
from tests.support.chains import start_sandbox_chain


@pytest.fixture(scope="session")
def paper_chain():
    """A sandbox whose clock the tests advance."""
    with start_sandbox_chain() as chain:
        yield chain


@pytest.fixture
def harness(paper_chain, servers, proxy_factory, webhook, tmp_path):
    harness = PaperHarness(paper_chain, servers, proxy_factory(paper_chain), webhook, tmp_path)
    yield harness
    assert not harness.has_broadcast()
