import json
import shutil
import subprocess

import pytest

from tests.support.anvil import NODE_MODULES
from tests.support.shared_data import ROOT, load_shared_json

BUILD = json.loads((ROOT / "fly/sandbox/contracts/build.json").read_bytes())
LIVE_ABI = {
    "Curve": "curve",
    "Factory": "factory",
    "FeeEscrow": "fee_escrow",
    "Forwarder": "forwarder",
    "Hook": "hook",
    "LaunchDeployer": "launch_deployer",
    "Locker": "locker",
    "Token": "token",
    "Multicall": "multicall3",
    "Permit2": "permit2",
    "PoolManager": "v4_pool_manager",
    "Router": "universal_router",
    "StateView": "v4_state_view",
    "V3Quoter": "v3_quoter_v2",
    "V4Quoter": "v4_quoter",
}


def format_types(fields):
    def format_field(field):
        type_name = field["type"].replace("tuple", format_types(field.get("components", [])))
        return type_name + " indexed" * field.get("indexed", False)

    return f"({','.join(map(format_field, fields))})"


def format_declaration(entry):
    returns = f" returns {format_types(entry['outputs'])}" if entry.get("outputs") else ""
    return f"{entry['type']} {entry['name']}{format_types(entry['inputs'])}{returns}"


@pytest.mark.parametrize("contract", LIVE_ABI)
def test_a_declaration_with_a_mainnet_name_has_the_mainnet_signature(contract):
    live_signatures = {
        format_declaration(entry)
        for entry in load_shared_json(f"chain/abi/{LIVE_ABI[contract]}.json")
        if "name" in entry
    }
    live_names = {signature.partition("(")[0] for signature in live_signatures}
    shared_signatures = {
        signature for signature in BUILD[contract]["interface"] if signature.partition("(")[0] in live_names
    }
    assert shared_signatures
    assert shared_signatures <= live_signatures


@pytest.mark.skipif(not (NODE_MODULES / "solc").exists() or not shutil.which("node"), reason="solc is not installed")
def test_the_committed_builds_match_the_sources():
    process = subprocess.run(["node", ROOT / "bin/build-contracts", "--check"], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize(("contract", "abi_name"), [("PonsV3Factory", "factory"), ("PonsV3Hook", "hook")])
def test_a_v3_contract_has_the_known_interface_and_no_other_getter(contract, abi_name):
    known = set(map(format_declaration, load_shared_json(f"chain/pons-v3/abi/{abi_name}.json")))
    interface = set(BUILD[contract]["interface"])
    assert known <= interface
    callbacks = ("openPool", "unlockCallback", "beforeInitialize", "beforeSwap", "afterSwap")
    allowed_prefixes = ("error ", "function set", *(f"function {name}(" for name in callbacks))
    assert [declaration for declaration in interface - known if not declaration.startswith(allowed_prefixes)] == []
