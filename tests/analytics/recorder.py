"""Records a test's own trades from balances and prices before and after them."""

from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from eth_abi import encode

from fly.evm.abi import Function
from fly.evm.hashing import keccak
from fly.sandbox.deploy import DOLLAR, ETHER
from tests.support.sessions import get_receipt_timestamp

RESERVES = Function("getReserves()", "uint256,uint256")
SLOT0 = Function("getSlot0(bytes32)", "uint160")
SUPPLY = 10**27
UNITS = {"ETH": (ETHER, ETHER // 10), "USDG": (DOLLAR, 200 * DOLLAR)}  # base units of one unit, and of a typical trade


class RecordedTrade(NamedTuple):
    wallet: str
    time: int
    tokens: int
    amount: int
    price: Fraction


class TradeRecorder:
    """Trades one token, and records each trade's effect on the trader's balances and on the price."""

    def __init__(self, chain, token, pair):
        self.chain, self.token, self.pair, self.trades = chain, token, pair, []

    def get_price(self):
        chain, record = self.chain, self.chain.get_launch(self.token)
        if record.phase == 0:
            return Fraction(*chain.call_contract(record.curve, RESERVES))
        currencies = sorted((self.token, record.pair))
        key = encode(["address", "address", "uint24", "int24", "address"], [*currencies, 0, 200, record.hook])
        price = Fraction(chain.call_contract(chain.resolve_asset("state_view"), SLOT0, keccak(key)) ** 2, 2**192)
        return price if currencies[0] == self.token else 1 / price

    def execute_trade(self, key, side, amount):
        chain, wallet = self.chain, self.chain.get_address(key)
        tokens, pair_balance, first = (
            chain.get_balance(wallet, self.token),
            chain.get_balance(wallet, self.pair),
            self.get_head(),
        )
        receipt = getattr(chain, f"{side}_token")(key, self.token, amount)
        pair_balance += -self.sum_gas_since(first, wallet) if self.pair == "ETH" else 0
        if chain.get_launch(self.token).phase == 1:
            chain.graduate_token(self.token)
        balance_changes = (
            chain.get_balance(wallet, self.token) - tokens,
            abs(chain.get_balance(wallet, self.pair) - pair_balance),
        )
        self.trades.append(
            RecordedTrade(wallet, get_receipt_timestamp(chain, receipt), *balance_changes, self.get_price())
        )
        return self.trades[-1]

    def get_head(self):
        return int(self.chain.rpc("eth_getBlockByNumber", "latest", False)["number"], 16)

    def sum_gas_since(self, first, wallet):
        blocks = (self.chain.rpc("eth_getBlockByNumber", hex(n + 1), False) for n in range(first, self.get_head()))
        receipts = (self.chain.contracts.wait_for_receipt(tx) for block in blocks for tx in block["transactions"])
        return sum(int(r["gasUsed"], 16) * int(r["effectiveGasPrice"], 16) for r in receipts if r["from"] == wallet)


def parse_units(text, unit=ETHER):
    return Fraction(Decimal(text)) * unit


def compute_supply_pct(amount):
    return amount * 10_000 // SUPPLY / 100
