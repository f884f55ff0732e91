import hashlib
import json

import pytest

from fly.core.errors import FlyError
from fly.deployment import load_deployment
from fly.evm.abi import Function
from fly.evm.hashing import ZERO_ADDRESS, to_checksum_address
from fly.session import contract, owner
from fly.session.terms import Limits, Rule, cap
from tests.support.shared_data import ROOT

BUILD = json.loads((ROOT / "fly" / "contracts" / "build.json").read_bytes())
V2_ONLY_BUILD = json.loads((ROOT / "fly" / "contracts" / contract.V2_ONLY_BUILD).read_bytes())
COMPILED, V2_ONLY_COMPILED = (
    {*build["Session"]["interface"], *build["SessionFactory"]["interface"]} for build in (BUILD, V2_ONLY_BUILD)
)
DEPLOYMENT = load_deployment("robinhood")
LIMITS = Limits("0x" + "11" * 20, 2_000_000_000)


def test_the_declared_functions_are_the_compiled_ones():
    declared = {
        name: f"function {value.signature}" + (f" returns ({value.returns})" if value.returns else "")
        for name, value in vars(contract).items()
        if isinstance(value, Function)
    }
    assert {name for name, line in declared.items() if line not in COMPILED} == {"CREATE_V2_ONLY"}
    missing = {name for name, line in declared.items() if line not in V2_ONLY_COMPILED}
    assert missing == {"CREATE", "ORIGIN", "SET_LIMITS_WITH_PAIRS"}


def test_the_v2_only_contracts_are_the_released_ones():
    """The addresses of existing sessions depend on these bytes, so never update the expected values."""
    factory = contract.compute_pinned_factory_address(DEPLOYMENT, None)
    assert to_checksum_address(factory) == "0x89Fa7F71c867EfFcaf8fF0a7d522d6B9F56adac8"
    assert V2_ONLY_BUILD["Session"]["code"][2:] in V2_ONLY_BUILD["SessionFactory"]["code"]
    assert (
        hashlib.sha256(V2_ONLY_BUILD["Session"]["code"].encode()).hexdigest()[:32] == "22e555c7713a43c3958814594261c917"
    )


def test_every_session_contract_error_has_a_message():
    compiled = {line.removeprefix("error ") for line in COMPILED if line.startswith("error ")}
    libraries = ("Create2", "FailedDeployment", "InsufficientBalance", "SafeCast", "SafeERC20")
    assert {signature for signature in compiled if not signature.startswith(libraries)} == set(contract.ERRORS)


def test_the_documentation_states_the_factory_address():
    """A change to the compiled code changes the factory's address, and Fly then refuses earlier sessions."""
    manual = (ROOT / "docs" / "sessions.md").read_text(encoding="utf-8")
    assert to_checksum_address(contract.compute_factory_address(DEPLOYMENT)) in manual


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        ({"delay_s": 3599}, "The delay, in seconds, must be an integer from 3600"),
        ({"salt": -1}, "The salt"),
        ({"v3_pairs": {LIMITS.key: ZERO_ADDRESS}}, "for which there is no rule"),
        ({"limits": LIMITS._replace(trades_per_day=1001)}, "trades a day must be an integer from 0 to 1000"),
        ({"limits": LIMITS._replace(max_slippage_bps=10_000)}, "slippage"),
        ({"rules": [cap(ZERO_ADDRESS, 0.5, 1)]}, "A cap or a price"),
        ({"rules": [Rule(ZERO_ADDRESS, per_day=1)]}, "capped=True"),
        ({"rules": [cap(ZERO_ADDRESS, 1, 1), cap(DEPLOYMENT.contracts["weth"], 2, 2)]}, "more than one rule"),
    ],
)
def test_invalid_terms_are_refused_with_their_cause(terms, cause):
    with pytest.raises(FlyError, match=cause):
        owner.create(DEPLOYMENT, **{"limits": LIMITS, "rules": []} | terms)
