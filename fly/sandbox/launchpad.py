"""Launches, trades and graduations by third parties, for the seed market and the tests."""

import os
from typing import Literal, NamedTuple

from fly.evm.abi import Event, Function, encode_abi
from fly.evm.hashing import ZERO_ADDRESS
from fly.sandbox.deploy import DeployedContracts
from fly.sandbox.node_client import DEFAULT_GAS_LIMIT, Receipt, RevertError, build_call_fields, parse_logs

Stage = Literal["stuck", "swept", "pool", "rescued"]
LaunchpadName = Literal["pons-v2", "pons-v3"]

TOKEN_PARAMS = "(string,string,string,string,(string,string,string,string,string),address,uint16,bool,bytes32,bytes32)"
LAUNCH = Function(f"launchToken({TOKEN_PARAMS},uint256,address)")
LAUNCH_INSTANT = Function(f"launchTokenInstant({TOKEN_PARAMS},uint256,address,uint256,uint256)", "address,uint256")
HOOK_OF = Function("hookOf(address)", "address")
LAUNCH_FEE = Function("launchFee()", "uint256")
GET_LAUNCH = Function(
    "getLaunchedToken(address)",
    "address,address,address,address,address,uint256,uint24,int24,uint16,bool,uint8,uint256,uint256,uint256,bool",
)
TOKEN_LAUNCHED = Event("TokenLaunched(address,address,address,address,uint256,uint256)", 3)
TOKEN_LAUNCHED_INSTANT = Event("TokenLaunchedInstant(address,address,address,uint256,uint256,int24)", 3)
AUTO_GRADUATION_FAILED = Event("AutoGraduationFailed(address,uint256)", 1)
BUY = Function("buy(uint256,uint256,address)", "uint256")
SELL = Function("sell(uint256,uint256,address)", "uint256")
READY_TO_GRADUATE = Function("readyToGraduate()", "bool")
GRADUATE = Function("graduate(address)")
CREATE_POOL = Function("createGraduatedPool(address)")
APPROVE = Function("approve(address,uint256)")
BALANCE_OF = Function("balanceOf(address)", "uint256")
EXECUTE = Function("execute(bytes,bytes[],uint256)")
PERMIT = Function("approve(address,address,uint160,uint48)")
EXACT_INPUT = "(address,(address,uint24,int24,address,bytes)[],uint256[],uint128,uint128)"
NO_DEADLINE = 2**48 - 1
GAS_STEP = 15_000


class Launch(NamedTuple):
    token: str
    curve: str
    launcher: str
    fee_recipient: str
    pair: str
    threshold: int
    pool_fee: int
    tick_spacing: int
    creator_tax_bps: int
    buyback: bool
    phase: int
    hook: str
    launchpad: LaunchpadName


class Launchpad:
    def __init__(self, contracts: DeployedContracts) -> None:
        self.contracts = contracts
        self.factory = contracts.addresses["factory"]
        self._v3_launches: dict[str, Launch] = {}  # so that trades still work after an upgrade of the factory

    def get_launch(self, token: str) -> Launch:
        """For an unknown token, the record's fields are zero."""
        if launch := self._v3_launches.get(token.lower()):
            return launch
        addresses = self.contracts.addresses
        launch = self._read_launch(self.factory, token, addresses["hook"], "pons-v2")
        if launch.token != ZERO_ADDRESS:
            return launch
        hook = self.contracts.call_contract(addresses["pons_v3_factory"], HOOK_OF, token)
        return self._read_launch(addresses["pons_v3_factory"], token, hook, "pons-v3")

    def _read_launch(self, factory: str, token: str, hook: str, launchpad: LaunchpadName) -> Launch:
        record = self.contracts.call_contract(factory, GET_LAUNCH, token)
        return Launch._make((*record[: Launch._fields.index("hook")], hook, launchpad))

    def launch_token(
        self,
        creator: str,
        name: str,
        symbol: str,
        pair: str = ZERO_ADDRESS,
        creator_tax_bps: int = 0,
        description: str = "",
        logo: str = "",
        website: str = "",
        buyback: bool = False,
        launchpad: LaunchpadName = "pons-v2",
        first_buy: int = 0,
        salt: bytes | None = None,
    ) -> str:
        """`first_buy` is an amount of the pair. On V2 it is a second transaction."""
        metadata_fields = (name, symbol, logo, description, ("", "", "", website, ""))
        params = (*metadata_fields, creator, creator_tax_bps, buyback, bytes(32), salt or os.urandom(32))
        if launchpad == "pons-v3":
            return self._launch_in_pool(creator, params, pair, first_buy)
        fee = self.contracts.call_contract(self.factory, LAUNCH_FEE)
        receipt = self.contracts.send_transaction(creator, self.factory, LAUNCH(params, 0, pair), fee)
        token = str(TOKEN_LAUNCHED.find_in_logs(parse_logs(receipt), self.factory)[0][0])
        if first_buy:
            self.buy_on_curve(creator, token, first_buy)
        return token

    def _launch_in_pool(self, creator: str, params: tuple[object, ...], pair: str, first_buy: int) -> str:
        factory = self.contracts.addresses["pons_v3_factory"]
        value = self.contracts.call_contract(factory, LAUNCH_FEE)
        if first_buy:
            value += self._approve_payment(creator, pair, factory, first_buy)
        data = LAUNCH_INSTANT(params, 0, pair, first_buy, 0)
        receipt = self.contracts.send_transaction(creator, factory, data, value)
        token = str(TOKEN_LAUNCHED_INSTANT.find_in_logs(parse_logs(receipt), factory)[0][0])
        self._v3_launches[token] = self.get_launch(token)
        return token

    def trade_on_curve(self, wallet: str, token: str, side: Literal["buy", "sell"], amount: int) -> Receipt:
        return (self.buy_on_curve if side == "buy" else self.sell_on_curve)(wallet, token, amount)

    def buy_on_curve(self, wallet: str, token: str, amount: int) -> Receipt:
        launch = self.get_launch(token)
        value = self._approve_payment(wallet, launch.pair, launch.curve, amount)
        return self.contracts.send_transaction(wallet, launch.curve, BUY(amount, 0, wallet), value)

    def sell_on_curve(self, wallet: str, token: str, amount: int) -> Receipt:
        curve = self.get_launch(token).curve
        self._approve_payment(wallet, token, curve, amount)
        return self.contracts.send_transaction(wallet, curve, SELL(amount, 0, wallet))

    def trade_in_pool(self, wallet: str, token: str, side: Literal["buy", "sell"], amount: int) -> Receipt:
        return self.swap_in_pool(wallet, self.get_launch(token), side, amount)

    def swap_in_pool(self, wallet: str, launch: Launch, side: Literal["buy", "sell"], amount: int) -> Receipt:
        """Swaps through the router, in the pool whose key is built from `launch`."""
        addresses = self.contracts.addresses
        asset_in, asset_out = (launch.pair, launch.token) if side == "buy" else (launch.token, launch.pair)
        value = self._approve_payment(wallet, asset_in, addresses["permit2"], amount)
        if asset_in != ZERO_ADDRESS:
            self.contracts.send_transaction(
                wallet, addresses["permit2"], PERMIT(asset_in, addresses["router"], amount, NO_DEADLINE)
            )
        hop = (asset_out, launch.pool_fee, launch.tick_spacing, launch.hook, b"")
        settle_swap_take = [
            encode_abi("address,uint256,bool", asset_in, amount, True),
            encode_abi(EXACT_INPUT, (asset_in, [hop], [], 0, 0)),
            encode_abi("address,address,uint256", asset_out, wallet, 0),
        ]
        swap = encode_abi("bytes,bytes[]", b"\x0b\x07\x0e", settle_swap_take)
        return self.contracts.send_transaction(
            wallet, addresses["router"], EXECUTE(b"\x10", [swap], NO_DEADLINE), value
        )

    def graduate_token(self, token: str, to: Stage = "pool") -> None:
        """Advances a launch from its current phase to stage `to`. The owner buys the curve's remaining supply."""
        contracts, launch = self.contracts, self.get_launch(token)
        if launch.phase == 0 and not contracts.call_contract(launch.curve, READY_TO_GRADUATE):
            self._fill_curve(launch, leave_stuck=to == "stuck")
        if to != "stuck" and self.get_launch(token).phase == 0:
            contracts.send_transaction(contracts.owner, self.factory, GRADUATE(token))
        if to == "pool":
            contracts.send_transaction(contracts.owner, self.factory, CREATE_POOL(token))
        if to == "rescued":
            contracts.send_as_owner("factory", "rescueSweptGraduation(address,address)", token, contracts.owner)

    def _fill_curve(self, launch: Launch, leave_stuck: bool) -> None:
        contracts, amount = self.contracts, 200 * launch.threshold  # enough even under the highest snipe tax
        if launch.pair != ZERO_ADDRESS:
            contracts.credit_asset(launch.pair, contracts.owner, amount)
        value = self._approve_payment(contracts.owner, launch.pair, launch.curve, amount)
        buy = (contracts.owner, launch.curve, BUY(amount, 0, contracts.owner), value)
        contracts.send_transaction(*buy, self._find_stuck_gas_limit(buy) if leave_stuck else DEFAULT_GAS_LIMIT)

    def _find_stuck_gas_limit(self, buy: tuple[str, str, bytes, int]) -> int:
        """A gas limit that is enough for the buy but not for the graduation inside it."""
        gas_used = int(self.contracts.simulate_call(build_call_fields(*buy))["gasUsed"], 16)
        for gas in range(gas_used - GAS_STEP, gas_used // 2, -GAS_STEP):
            result = self.contracts.simulate_call(build_call_fields(*buy, gas))
            if result["status"] == "0x1" and AUTO_GRADUATION_FAILED.find_in_logs(parse_logs(result), buy[1]):
                return gas
        raise RevertError(f"No gas limit below {gas_used} lets the buy succeed while its graduation fails.")

    def _approve_payment(self, wallet: str, asset: str, spender: str, amount: int) -> int:
        """Approves an ERC-20 payment, and returns the call's ETH value."""
        if asset == ZERO_ADDRESS:
            return amount
        self.contracts.send_transaction(wallet, asset, APPROVE(spender, amount))
        return 0
