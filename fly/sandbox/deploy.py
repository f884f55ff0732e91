"""Deploys the launchpads, the assets and the exchange to a development node, and writes the deployment file."""

import json
from collections.abc import Callable
from math import isqrt
from pathlib import Path
from typing import Any, NamedTuple

from fly.evm.abi import Function, encode_abi, from_hex, to_hex
from fly.evm.hashing import ZERO_ADDRESS, keccak, to_checksum_address
from fly.sandbox.node_client import NodeClient, Receipt, generate_address
from fly.session.contract import DEPLOYER

CHAIN_ID = int.from_bytes(b"Fly")
ETHER = 10**18
DOLLAR = 10**6
DECIMALS = {"ETH": 18, "USDG": 6, "FLY": 18}
HOOK_PERMISSIONS = "2044"  # v4 reads them from the end of the address: beforeInitialize, afterSwap and its delta
# beforeInitialize, afterAddLiquidity, afterRemoveLiquidity, and beforeSwap and afterSwap with their deltas
PONS_V3_HOOK_PERMISSIONS = "25cc"
PONS_V3_SUPPLY = 10**27
# The price in pair per token is 1.0001**tick, so the virtual reserves are 1.689 ETH and 3,217 USDG.
PONS_V3_OPENING_TICKS = {"ETH": -202_000, "USDG": -402_800}
CHAIN_CONTRACTS = ("weth", "pool_manager", "v4_quoter", "state_view", "router", "permit2", "v3_quoter", "multicall")
PONS_V2_CONTRACTS = ("factory", "forwarder", "hook", "fee_escrow", "locker")
# Replaces the standard deterministic deployer, through which a session factory is deployed.
# Copies the calldata after its first word to memory and creates from it, with that word as the salt; reverts if
# that fails.   size = CALLDATASIZE - 32; CALLDATACOPY(0, 32, size); CREATE2(CALLVALUE, 0, size, CALLDATALOAD(0))
_DEPLOYER_CODE = "0x5f35602036038060205f375f34f56014575f5ffd5b00"

POOL_KEY = "(address,address,uint24,int24,address)"
MINT = Function("mint(address,uint256)")
TRANSFER = Function("transfer(address,uint256)")
GET_POOL = Function("getPool(address,address,uint24)", "address")
TICK_SPACING = Function("feeAmountTickSpacing(uint24)", "int24")


class Pool(NamedTuple):
    version: int
    asset: str  # against ETH
    fee: int
    tick_spacing: int
    eth: int
    amount: int


POOLS = (
    Pool(3, "USDG", 100, 1, 2000 * ETHER, 5_000_000 * DOLLAR),
    Pool(3, "USDG", 500, 10, 800 * ETHER, 2_000_000 * DOLLAR),
    Pool(4, "USDG", 500, 10, 1200 * ETHER, 3_000_000 * DOLLAR),
    Pool(3, "FLY", 10_000, 200, 400 * ETHER, 50_000_000 * ETHER),
)


class DeployedContracts(NodeClient):
    """A node client with the contracts' owner and their addresses, by contract name or asset symbol."""

    def __init__(self, rpc: Callable[..., Any]) -> None:
        super().__init__(rpc)
        self.owner = generate_address()
        self.addresses = {"ETH": ZERO_ADDRESS}
        build = json.loads((Path(__file__).parent / "contracts" / "build.json").read_bytes())
        self.creation_codes = {name: from_hex(contract["code"]) for name, contract in build.items()}
        self.set_balance(self.owner, 10**6 * ETHER)

    def deploy_code(self, name: str, code: bytes) -> None:
        self.addresses[name] = self.send_transaction(self.owner, None, code)["contractAddress"]

    def deploy_bundled(self, name: str, contract: str, *dependencies: str) -> None:
        """`dependencies` names the constructor's arguments, all of them addresses."""
        self.deploy_code(name, self.creation_codes[contract] + self.encode_addresses(*dependencies))

    def relocate_hook(self, name: str, permissions: str) -> None:
        """Copies a hook's code to a new address that ends in `permissions`."""
        code = self.rpc("eth_getCode", self.addresses[name], "latest")
        self.addresses[name] = generate_address()[: -len(permissions)] + permissions
        self.rpc("anvil_setCode", self.addresses[name], code)

    def encode_addresses(self, *names: str) -> bytes:
        return b"".join(encode_abi("address", self.addresses[name]) for name in names)

    def send_as_owner(self, name: str, signature: str, *arguments: Any) -> Receipt:
        """Calls a contract as its owner."""
        return self.send_transaction(self.owner, self.addresses[name], Function(signature)(*arguments))

    def credit_asset(self, asset: str, wallet: str, amount: int) -> None:
        if asset == ZERO_ADDRESS:
            self.send_transaction(self.owner, wallet, b"", amount)
        elif asset == self.addresses["weth"]:
            self.send_transaction(self.owner, asset, b"", amount)
            self.send_transaction(self.owner, asset, TRANSFER(wallet, amount))
        else:
            self.send_transaction(self.owner, asset, MINT(wallet, amount))

    def fund_wallet(self, wallet: str, eth: int, usdg: int) -> None:
        self.set_balance(wallet, eth)
        if usdg:
            self.credit_asset(self.addresses["USDG"], wallet, usdg)

    def get_v3_pool(self, pool: Pool) -> str:
        addresses = self.addresses
        return str(
            self.call_contract(addresses["v3_factory"], GET_POOL, addresses["weth"], addresses[pool.asset], pool.fee)
        )


def deploy_mock_exchange(contracts: DeployedContracts) -> None:
    contracts.deploy_bundled("weth", "Weth")
    contracts.deploy_bundled("permit2", "Permit2")
    contracts.deploy_bundled("pool_manager", "PoolManager")
    contracts.deploy_bundled("v4_quoter", "V4Quoter", "pool_manager")
    contracts.deploy_bundled("state_view", "StateView", "pool_manager")
    contracts.deploy_bundled("v3_factory", "V3Factory")
    contracts.deploy_bundled("v3_quoter", "V3Quoter", "v3_factory")
    contracts.deploy_bundled("router", "Router", "permit2", "weth", "v3_factory", "pool_manager")


def deploy_contracts(
    contracts: DeployedContracts, deploy_exchange: Callable[[DeployedContracts], None] = deploy_mock_exchange
) -> None:
    """`deploy_exchange` creates the contracts that are Uniswap's on mainnet, under the names of the mocks."""
    deploy_exchange(contracts)
    if contracts.rpc("eth_getCode", DEPLOYER, "latest") == "0x":
        contracts.rpc("anvil_setCode", DEPLOYER, _DEPLOYER_CODE)
    contracts.deploy_bundled("multicall", "Multicall")
    contracts.deploy_bundled("seeder", "Seeder", "pool_manager")
    for symbol, name in (("USDG", "Sandbox Dollar"), ("FLY", "Sandbox Fly")):
        contracts.deploy_code(
            symbol,
            contracts.creation_codes["TestToken"] + encode_abi("string,string,uint8", name, symbol, DECIMALS[symbol]),
        )
    _deploy_pons_v2(contracts)
    _deploy_pons_v3(contracts)
    for pool in POOLS:
        (_create_v3_pool if pool.version == 3 else _create_v4_pool)(contracts, pool)


def _deploy_pons_v2(contracts: DeployedContracts) -> None:
    addresses = contracts.addresses
    contracts.deploy_bundled("fee_escrow", "FeeEscrow")
    contracts.deploy_bundled("locker", "Locker")
    contracts.deploy_bundled("launch_deployer", "LaunchDeployer")
    contracts.deploy_bundled("hook", "Hook", "pool_manager", "fee_escrow", "locker")
    contracts.relocate_hook("hook", HOOK_PERMISSIONS)
    contracts.deploy_bundled("factory", "Factory", "hook", "launch_deployer", "seeder", "locker")
    contracts.deploy_bundled("forwarder", "Forwarder", "factory")
    contracts.send_as_owner("hook", "setFactory(address)", addresses["factory"])
    contracts.send_as_owner("factory", "setLaunchForwarder(address)", addresses["forwarder"])
    economics = (addresses["USDG"], 3236 * DOLLAR, 8090 * DOLLAR, DECIMALS["USDG"])
    contracts.send_as_owner("factory", "setPairTokenEconomics(address,uint256,uint256,uint8)", *economics)
    contracts.send_as_owner("factory", "setPairTokenApproved(address,bool)", addresses["USDG"], True)


def _deploy_pons_v3(contracts: DeployedContracts) -> None:
    addresses, factory = contracts.addresses, "pons_v3_factory"
    contracts.deploy_bundled("pons_v3_fee_escrow", "FeeEscrow")
    contracts.deploy_bundled("pons_v3_implementation", "PonsV3Factory")
    contracts.deploy_bundled(factory, "PonsV3Proxy", "pons_v3_implementation")
    contracts.deploy_bundled("pons_v3_hook", "PonsV3Hook", "pool_manager", "pons_v3_fee_escrow", factory)
    contracts.relocate_hook("pons_v3_hook", PONS_V3_HOOK_PERMISSIONS)
    contracts.send_as_owner(factory, "setFeeEscrow(address)", addresses["pons_v3_fee_escrow"])
    contracts.send_as_owner(factory, "setDefaultHook(address)", addresses["pons_v3_hook"])
    contracts.send_as_owner(factory, "setLaunchFee(uint256)", ETHER // 2000)
    config = (PONS_V3_SUPPLY, 0, 200, PONS_V3_OPENING_TICKS["ETH"], True)
    contracts.send_as_owner(factory, "setLaunchConfig(uint256,(uint256,uint24,int24,int24,bool))", 0, config)
    economics = (DECIMALS["USDG"], PONS_V3_OPENING_TICKS["USDG"], PONS_V3_SUPPLY)
    contracts.send_as_owner(
        factory, "setPairTokenEconomics(address,(uint8,int24,uint256))", addresses["USDG"], economics
    )
    contracts.send_as_owner(factory, "setPairTokenApproved(address,bool)", addresses["USDG"], True)


def _fund_seeder(contracts: DeployedContracts, pool: Pool, eth: str) -> tuple[list[str], list[int], int]:
    """Returns the assets and their amounts in address order, and the initial sqrt price."""
    reserves = {eth: pool.eth, contracts.addresses[pool.asset]: pool.amount}
    for asset, amount in reserves.items():
        contracts.credit_asset(asset, contracts.addresses["seeder"], amount)
    amounts = [reserves[asset] for asset in sorted(reserves)]
    return sorted(reserves), amounts, isqrt((amounts[1] << 192) // amounts[0])


def _create_v3_pool(contracts: DeployedContracts, pool: Pool) -> None:
    assets, amounts, price = _fund_seeder(contracts, pool, contracts.addresses["weth"])
    if not contracts.call_contract(contracts.addresses["v3_factory"], TICK_SPACING, pool.fee):
        contracts.send_as_owner("v3_factory", "enableFeeAmount(uint24,int24)", pool.fee, pool.tick_spacing)
    contracts.send_as_owner("v3_factory", "createPool(address,address,uint24)", *assets, pool.fee)
    address = contracts.get_v3_pool(pool)
    contracts.send_transaction(contracts.owner, address, Function("initialize(uint160)")(price))
    contracts.send_as_owner("seeder", "fillV3(address,uint256,uint256)", address, *amounts)


def _create_v4_pool(contracts: DeployedContracts, pool: Pool) -> None:
    assets, amounts, price = _fund_seeder(contracts, pool, ZERO_ADDRESS)
    key = (*assets, pool.fee, pool.tick_spacing, ZERO_ADDRESS)
    contracts.send_as_owner("pool_manager", f"initialize({POOL_KEY},uint160)", key, price)
    contracts.send_as_owner("seeder", f"fillV4({POOL_KEY},uint256,uint256)", key, *amounts)


def write_deployment(contracts: DeployedContracts, name: str, rpc_url: str, output_directory: Path) -> dict[str, str]:
    """Writes the deployment file and returns the settings that point Fly at it."""

    def serialize_contract(contract: str) -> dict[str, str]:
        address = contracts.addresses[contract]
        code = from_hex(contracts.rpc("eth_getCode", address, "latest"))
        return {"address": to_checksum_address(address)} | ({"code_hash": to_hex(keccak(code))} if code else {})

    def serialize_pool(pool: Pool) -> dict[str, Any]:
        locator = (
            {"address": to_checksum_address(contracts.get_v3_pool(pool))}
            if pool.version == 3
            else {"tick_spacing": pool.tick_spacing}
        )
        return {"version": pool.version, "assets": ["ETH", pool.asset], "fee": pool.fee, **locator}

    launchpad_contracts = {
        "pons-v2": {contract: serialize_contract(contract) for contract in PONS_V2_CONTRACTS},
        # No code hashes, as on mainnet.
        "pons-v3": {
            contract: {"address": to_checksum_address(contracts.addresses[f"pons_v3_{contract}"])}
            for contract in ("factory", "hook")
        },
    }
    launch = {"config_id": 0, "pool_fee": 0, "tick_spacing": 200}
    deployment = {
        "name": name,
        "chain_id": CHAIN_ID,
        "rpc_url": rpc_url,
        "block_time_ms": 100,
        "stable": "USDG",
        "contracts": {contract: serialize_contract(contract) for contract in CHAIN_CONTRACTS},
        "launchpads": {
            launchpad: {"start_block": 0, "launch": launch, "contracts": pinned}
            for launchpad, pinned in launchpad_contracts.items()
        },
        "assets": [
            {"symbol": symbol, "decimals": decimals, **serialize_contract(symbol)}
            for symbol, decimals in DECIMALS.items()
        ],
        "pools": [serialize_pool(pool) for pool in POOLS],
    }
    path = output_directory / "deployment.json"
    path.write_text(json.dumps(deployment, indent=2), encoding="utf-8")
    return {"FLY_RPC_URL": rpc_url, "FLY_DEPLOYMENT": str(path)}
