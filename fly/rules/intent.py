"""What a plan does, as decoded from its calldata, and the context that decoding needs."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from fly.amounts import ETH, UNLISTED_DECIMALS, Asset
from fly.core.records import decode_record, define_stored_keys, encode_record
from fly.deployment import LAUNCHPADS, Deployment, Pool
from fly.evm.hashing import ZERO_ADDRESS, to_checksum_address

# What a launch's first buy receives: the token has no address until it is mined.
NEW_TOKEN = Asset("0x" + "ff" * 20, UNLISTED_DECIMALS, "new-token")
_INTENT_KEYS = define_stored_keys(
    "kind recipient asset_in amount_in asset_out min_out fee spender token pair curve deadline beneficiaries "
    "counterparties session creator_tax_bps launchpad"
)

# The last four are steps that move no funds.
type IntentKind = Literal[
    "buy", "sell", "swap", "launch", "transfer", "claim", "withdraw", "adopt", "approve", "permit", "sweep", "graduate"
]
OPERATOR_ACTIONS = ("withdraw", "adopt")  # outside the agent's budget


class DecodeError(ValueError):
    """Calldata that Fly cannot fully decode. `problem` is a clause with no untrusted text."""

    def __init__(self, problem: str, *payees: str) -> None:
        super().__init__(problem)
        self.payees = payees  # those decoded before the error


class Launch(NamedTuple):
    """The factory's record of a token. Never taken from the token or from the agent."""

    token: str
    curve: str  # zero for a launch that starts in its pool
    creator: str
    fee_recipient: str
    pair: Asset
    pool: Pool
    launchpad: str

    @property
    def has_curve(self) -> bool:
        return self.curve != ZERO_ADDRESS

    def to_record(self) -> list[Any]:
        """Stored as a list, so the order here is frozen."""
        pair, pool = _encode_asset(self.pair), _encode_pool(self.pool)
        return [self.token, self.curve, self.creator, self.fee_recipient, pair, pool, self.launchpad]

    @classmethod
    def from_record(cls, record: list[Any]) -> Launch:
        """A record without a launchpad is from a ledger that had only the first."""
        token, curve, creator, fee_recipient, pair, pool, launchpad, *_ = (*record, LAUNCHPADS[0])
        return cls(token, curve, creator, fee_recipient, _decode_asset(pair), _decode_pool(pool), launchpad)


class DecodeContext(NamedTuple):
    deployment: Deployment
    wallet: str  # the one that pays
    launches: Mapping[str, Launch]  # by token
    session: str = ZERO_ADDRESS  # where set, the only way to trade
    is_exit_approval: bool = False  # the steps only set or clear the allowances that an exit's sale will use
    escrow: str = ZERO_ADDRESS  # the one that a factory names, where the deployment pins none
    operator_action: str = ""  # one of OPERATOR_ACTIONS, as which the plan's transfer is decoded

    def get_spendable_asset(self, address: str) -> Asset:
        """Caps on unlisted assets assume 18 decimals, so no other unlisted asset can be counted."""
        pairs = (launch.pair for launch in self.launches.values())
        if address in self.deployment.assets or address in self.launches or Asset(address) in pairs:
            return self.deployment.get_asset(address)
        raise DecodeError(f"{to_checksum_address(address)} is neither a listed asset nor a launch")


class Intent(NamedTuple):
    kind: IntentKind
    recipient: str
    asset_in: Asset = ETH
    amount_in: int = 0
    asset_out: Asset = ETH
    min_out: int = 0
    fee: int = 0  # ETH paid besides the input
    spender: str = ZERO_ADDRESS  # the contract that pulls the input, or that an approval names
    token: str = ZERO_ADDRESS  # the launch concerned
    pair: str = ZERO_ADDRESS  # its pair asset
    curve: str = ZERO_ADDRESS  # set where the trade is on the curve
    deadline: int = 0
    beneficiaries: tuple[str, ...] = ()  # others who gain, such as a launch's fee recipient
    counterparties: tuple[str, ...] = ()  # whoever is bought from or paid on the way
    session: str = ZERO_ADDRESS  # set where the input is the session owner's, with WETH for ETH
    creator_tax_bps: int = 0
    launchpad: str = ""

    @property
    def value(self) -> int:
        """The ETH that the transaction itself carries."""
        return self.spends.get(ETH, 0) if self.session == ZERO_ADDRESS else 0

    @property
    def is_approval(self) -> bool:
        return self.kind in ("approve", "permit")

    @property
    def spends(self) -> dict[Asset, int]:
        """What counts against the caps."""
        if self.is_approval:
            return {}
        spends = {ETH: self.fee}
        spends[self.asset_in] = spends.get(self.asset_in, 0) + self.amount_in
        return {asset: amount for asset, amount in spends.items() if amount}

    @property
    def is_trade(self) -> bool:
        return self.kind in ("buy", "sell", "swap") or (self.kind == "launch" and self.amount_in > 0)

    def to_record(self) -> dict[str, Any]:
        assets = {"asset_in": _encode_asset(self.asset_in), "asset_out": _encode_asset(self.asset_out)}
        return encode_record(self, _INTENT_KEYS) | assets

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Intent:
        values = {key: tuple(value) if isinstance(value, list) else value for key, value in record.items()}
        assets = {key: _decode_asset(record[key]) for key in ("asset_in", "asset_out")}
        return decode_record(cls, _INTENT_KEYS, values | assets)

    def describe(self) -> str:
        """A summary that contains no untrusted text."""
        paid, recipient = self.asset_in.format_with_symbol(self.amount_in), to_checksum_address(self.recipient)
        received = f"at least {self.asset_out.format_with_symbol(self.min_out)}, delivered to {recipient}"
        if self.kind == "launch":
            first_buy = f" and buy with {paid}, for {received}" if self.amount_in else ""
            beneficiaries = ", ".join(map(to_checksum_address, dict.fromkeys(self.beneficiaries)))
            terms = f"paired with {self.asset_in.label}, with a creator tax of {self.creator_tax_bps} bps"
            terms += f", on {self.launchpad}" if self.launchpad else ""
            fee = ETH.format_with_symbol(self.fee)
            return f"Launch a token {terms}, for a fee of {fee}{first_buy}. It benefits {beneficiaries}."
        return {
            "buy": f"Buy with {paid}, for {received}.",
            "sell": f"Sell {paid}, for {received}.",
            "swap": f"Swap {paid}, for {received}.",
            "transfer": f"Transfer {paid} to {recipient}.",
            "withdraw": f"Withdraw {paid} to {recipient}.",
            "adopt": f"Adopt {paid} that {recipient} holds, so that the agent may sell it.",
            "claim": f"Claim the {self.asset_out.label} fees credited to {recipient}.",
            "approve": f"Let {to_checksum_address(self.spender)} take {paid}.",
            "permit": f"Let the router take {paid} through Permit2.",
            "sweep": f"Sweep the waiting fees of {to_checksum_address(self.token)}.",
            "graduate": f"Move {to_checksum_address(self.token)} from its curve to its pool.",
        }[self.kind]


def _encode_asset(asset: Asset) -> list[Any]:
    return [asset.address, asset.decimals, asset.symbol]


def _decode_asset(record: list[Any]) -> Asset:
    address, decimals, symbol = record
    return Asset(address=address, decimals=decimals, symbol=symbol)


def _encode_pool(pool: Pool) -> list[Any]:
    return [pool.version, pool.asset0, pool.asset1, pool.fee, pool.tick_spacing, pool.hooks, pool.address]


def _decode_pool(record: list[Any]) -> Pool:
    version, asset0, asset1, fee, tick_spacing, hooks, address = record
    return Pool(version, asset0, asset1, fee=fee, tick_spacing=tick_spacing, hooks=hooks, address=address)
