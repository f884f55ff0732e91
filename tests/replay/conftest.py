import pytest

from tests.replay.reference import Reference
from tests.replay.tape import Tape
from tests.support.shared_data import get_shared_path

# These include both pairs, a curve that fills, and sales that pay an address that never bought.
LAUNCH_COUNT = 12


@pytest.fixture(scope="session")
def tape_path():
    return get_shared_path("chain/tapes/2026-09-27.jsonl.xz")


@pytest.fixture(scope="session")
def tape(tape_path):
    return Tape(tape_path, LAUNCH_COUNT)


@pytest.fixture(scope="session")
def reference(tape_path):
    return Reference(tape_path, LAUNCH_COUNT)
