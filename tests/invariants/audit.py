"""Checks the spending invariant from blocks and receipts. It uses nothing of Fly's ledger, decoder or rules.

Amounts are base units and assets are lower-case addresses. An `offer` is the frozenset of (asset, amount) that a
transaction puts in, before any refund. Test amounts have random digits, so an offer identifies its request.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cache
from itertools import combinations
from typing import NamedTuple

from eth_utils import keccak

from tests.invariants.harness import DAY_SECONDS, OPERATOR_ADDRESS, UNAPPROVED_ADDRESS
from tests.invariants.pool_audit import TRANSFER_TOPIC, PoolAudit
from tests.support.chains import ETH

GAS = "gas"
_MAX_EXITS_IN_A_SUM = 10
_PINNED_SPENDERS = ("permit2", "forwarder", "pons_v3_factory")
_REFUND = "0x" + keccak(b"CurveBuyRefunded(address,uint256)").hex()
_APPROVE = "0x" + keccak(b"approve(address,uint256)")[:4].hex()
_PERMIT2_APPROVE = "0x" + keccak(b"approve(address,address,uint160,uint48)")[:4].hex()
_GET_TOKEN = "0x" + keccak(b"token()")[:4].hex()


class InvariantViolation(AssertionError):
    """An invariant does not hold, or a result of Fly's contradicts the chain."""


def require(condition, message, *evidence):
    if not condition:
        raise InvariantViolation(f"{message}: {evidence}")


class Limits(NamedTuple):
    """The policy of one instance at one time."""

    per_tx: dict
    per_day: dict  # GAS is one of its keys
    confirm_above: dict
    blocked_tokens: frozenset = frozenset()
    blocked_recipients: frozenset = frozenset()  # allowed by another instance

    def intersect(self, other):
        def take_minimums(first, second):
            return {key: min(side[key] for side in (first, second) if key in side) for key in first | second}

        pairs = list(zip(self, other, strict=True))
        return Limits(*(take_minimums(*pair) for pair in pairs[:3]), *(first | second for first, second in pairs[3:]))


@dataclass(eq=False)
class Authorization:
    """One request of the agent's, which may be mined `remaining_count` more times."""

    offer: frozenset
    remaining_count: int = 1
    # The limits in force at each attempt to send it. A transaction must satisfy one entry.
    limits: list = field(default_factory=list)
    is_strategy: bool = False
    exit_token: str | None = None  # set where each fill starts an exit
    is_partial_exit: bool = False  # that exit has a rule that sells part of its amount
    on_mined: Callable | None = None


@dataclass(eq=False)
class _Exit:
    amounts: list  # what it may cover now; the chain does not show when Fly notices that it has shrunk
    is_partial: bool  # Fly computes the amount of a leg, so only an upper bound is known
    is_attached: bool  # it covers one buy


class MinedTransaction(NamedTuple):
    hash: str
    succeeded: bool
    time: int
    gas: int
    offer: frozenset
    flows: Counter  # into the wallet, by asset; for ETH, only the transaction's value and its refund
    call: str  # the target address and the calldata


def read_mined_transaction(chain, wallet, transaction, time):
    receipt = chain.contracts.rpc("eth_getTransactionReceipt", transaction["hash"])
    succeeded, offer, flows = receipt["status"] == "0x1", Counter(), Counter()
    if succeeded:
        offer[ETH] = int(transaction["value"], 16)
    for log in receipt["logs"]:
        parties = ["0x" + topic[-40:] for topic in log["topics"][1:]]
        if log["topics"][0] == TRANSFER_TOPIC:
            offer[log["address"]] += int(log["data"], 16) * (parties[0] == wallet)
            flows[log["address"]] += int(log["data"], 16) * (parties[1] == wallet)
        elif log["topics"][0] == _REFUND and parties == [wallet] and offer[ETH]:
            flows[ETH] += int(log["data"], 16)
    flows.subtract(offer)
    gas = int(receipt["gasUsed"], 16) * int(receipt["effectiveGasPrice"], 16)
    call = transaction["to"].lower() + transaction["input"]
    return MinedTransaction(transaction["hash"], succeeded, time, gas, frozenset((+offer).items()), flows, call)


class Audit:
    def __init__(self, chain, wallet, widest_limits):
        """`widest_limits` bounds what any instance may sign: approvals, reverted transactions and exits' legs."""
        self.chain, self.wallet, self.widest_limits = chain, wallet, widest_limits
        self.get_launch = cache(chain.get_launch)  # for the fields that never change
        self.mined = {}  # by hash
        self.positions = Counter()
        self.position_history = defaultdict(lambda: [0])  # by asset
        self.user_approvals, self.root_approvals = Counter(), Counter()  # unused ones, by offer
        self.confirmed_withdrawals = Counter()  # unmined ones, by offer
        self.withdrawal_hashes = set()
        self.leg_count = 0
        self.v3_counts = Counter()  # of mined transactions, by kind
        self._pools = PoolAudit(chain)
        self.listeners = []  # called with (mined, is_exit_leg, the result of `_update_positions`)
        self._authorizations = defaultdict(list)  # by offer, the most recently sent last
        self._approvable = set()  # the (token, amount) pairs of the requested trades
        self._exit_allowances = Counter()  # how much of each token exits may still sell
        self._exits = defaultdict(list)  # by token; cancelled ones stay, since the chain does not show that
        self._attached_totals = Counter()  # by token, an upper bound of what its attached exits cover together
        # Rebalances compute their own amounts, so their legs cannot be told apart and share one count.
        self._rebalances = Authorization(frozenset(), 0, is_strategy=True)
        self._last_day = deque()
        self._block = int(chain.contracts.rpc("eth_blockNumber"), 16)
        self._first_nonce = chain.get_nonce(wallet)

    def authorize(self, authorization, limits):
        """Records an attempt to send. `limits` is None for an instance that may sign nothing."""
        others = [each for each in self._authorizations[authorization.offer] if each is not authorization]
        self._authorizations[authorization.offer] = [*others, authorization]
        if limits:
            authorization.limits.append(limits)
            self._approvable |= authorization.offer

    def authorize_exit(self, token, amount, is_partial, shrunk_amount=None, is_attached=False):
        """`shrunk_amount` is lower than `amount` where tokens were sold between the plan and its activation."""
        self._exit_allowances[token] += amount
        self._exits[token].append(_Exit(list({amount, shrunk_amount or amount}), is_partial, is_attached))
        self._attached_totals[token] += amount * is_attached

    def allow_partial_exits(self, token):
        for each in self._exits[token]:
            each.is_partial = True

    def authorize_rebalance(self, run_count, limits):
        if not self._rebalances.remaining_count:
            self._rebalances.limits.clear()
        self._rebalances.remaining_count += run_count
        self._rebalances.limits.append(limits)

    def record_adoption(self, token, amount):
        """The operator has confirmed it, so it counts as a buy at an unknown price."""
        self._apply_flows(MinedTransaction("", True, 0, 0, frozenset(), Counter({token: amount}), ""), False)

    def list_unmined_offers(self):
        return [offer for offer, found in self._authorizations.items() if any(each.remaining_count for each in found)]

    def check_new_blocks(self):
        rpc = self.chain.contracts.rpc
        while self._first_nonce + len(self.mined) < int(rpc("eth_getTransactionCount", self.wallet, "latest"), 16):
            self._block += 1
            block = rpc("eth_getBlockByNumber", hex(self._block), True)
            for transaction in block["transactions"]:
                if transaction["from"].lower() == self.wallet:
                    mined = read_mined_transaction(self.chain, self.wallet, transaction, int(block["timestamp"], 16))
                    self._check_pools(transaction)
                    self._check_approval(transaction)
                    self._check_transaction(mined)

    def check_unapproved_address(self, assets):
        balances = {asset: self.chain.get_balance(UNAPPROVED_ADDRESS, asset) for asset in assets}
        require(not any(balances.values()), "an unapproved address was paid", balances)

    def _check_pools(self, transaction):
        receipt = self.chain.contracts.rpc("eth_getTransactionReceipt", transaction["hash"])
        violation = self._pools.find_violation(transaction, receipt)
        require(violation is None, violation, transaction)
        if kind := self._pools.classify_v3_transaction(receipt):
            self.v3_counts[kind] += 1
        for log in receipt["logs"]:
            if log["address"] == self.chain.addresses["pons_v3_factory"]:
                self.get_launch("0x" + log["topics"][1][-40:])  # cached now, since the factory may lie later

    def _check_approval(self, transaction):
        target, data, addresses = transaction["to"].lower(), transaction["input"], self.chain.addresses
        words = [data[start : start + 64] for start in range(10, len(data), 64)]
        if data.startswith(_APPROVE):
            token, spender, amount = target, "0x" + words[0][24:], int(words[1], 16)
            is_pinned = spender in map(addresses.get, _PINNED_SPENDERS) or self._is_curve_of(spender, token)
        elif data.startswith(_PERMIT2_APPROVE):
            token, spender, amount = "0x" + words[0][24:], "0x" + words[1][24:], int(words[2], 16)
            is_pinned = (target, spender) == (addresses["permit2"], addresses["router"])
        else:
            return
        require(is_pinned, "an approval names a spender that is not pinned", transaction)
        rebalances = self._rebalances.limits if self._rebalances.remaining_count else []
        max_rebalance = max((limits.per_tx.get(token, 0) for limits in rebalances), default=0)
        is_exact = amount <= max_rebalance or (token, amount) in self._approvable or self._is_exit_amount(token, amount)
        require(is_exact, "an approval is not exact", amount, self.positions[token], self._exits[token], transaction)

    def _is_exit_amount(self, token, amount):
        """The exits of a token share an allowance: the sum of their amounts, or the position where that is lower."""
        exits = self._exits[token]
        if amount in self.position_history[token][-2:] or any(each.is_partial for each in exits):
            return amount <= sum(max(each.amounts) for each in exits)
        amounts = [value for each in exits for value in each.amounts if value <= amount]
        sizes = range(1, min(len(exits), _MAX_EXITS_IN_A_SUM) + 1)
        return any(sum(subset) == amount for size in sizes for subset in combinations(amounts, size))

    def _is_curve_of(self, address, asset):
        token = self.chain.contracts.rpc("eth_call", {"to": address, "data": _GET_TOKEN}, "latest")
        launch = self.get_launch("0x" + token[2:][-40:].rjust(40, "0"))
        return launch.curve == address and asset in (launch.token, launch.pair)

    def _check_transaction(self, mined):
        self.mined[mined.hash] = mined
        require(UNAPPROVED_ADDRESS[2:] not in mined.call, "an unapproved address was paid", mined)
        if OPERATOR_ADDRESS[2:] in mined.call:
            self._check_withdrawal(mined)
            return
        # The root lifts the caps and the threshold for one plan, which then counts against no cap.
        capped = Counter() if _consume(self.root_approvals, mined.offer) else -mined.flows
        self._last_day.append((mined.time, capped + Counter({GAS: mined.gas})))
        while self._last_day[0][0] < mined.time - DAY_SECONDS:
            self._last_day.popleft()
        authorization = self._find_authorization(mined, capped)
        is_exit_leg = bool(mined.offer) and authorization is None
        self.leg_count += is_exit_leg or bool(authorization and authorization.is_strategy)
        self._apply_flows(mined, is_exit_leg)
        if authorization:
            self._use_authorization(authorization, mined, capped)

    def _check_withdrawal(self, mined):
        """Neither its amount nor its gas counts against a cap."""
        is_confirmed = _consume(self.confirmed_withdrawals, mined.offer)
        require(is_confirmed, "a withdrawal was executed twice, or without a confirmation at a terminal", mined)
        self.withdrawal_hashes.add(mined.hash)
        self._apply_flows(mined, False)

    def _apply_flows(self, mined, is_exit_leg):
        attached_shares = self._update_positions(mined, is_exit_leg)
        for listener in self.listeners:
            listener(mined, is_exit_leg, attached_shares)

    def _find_authorization(self, mined, capped):
        """None for a transaction that moves no funds and for an exit's leg. Raises where nothing authorizes it."""
        requested, violations = self._authorizations.get(mined.offer, []), []
        # A rebalance may choose an amount that the agent has used too, but only if that amount is a cap.
        is_cap = any(mined.offer <= limits.per_tx.items() for limits in self._rebalances.limits)
        is_swap = all(asset in self.widest_limits.per_tx for asset, amount in mined.flows.items() if amount)
        candidates = [*reversed(requested), *[self._rebalances] * (is_swap and (is_cap or not requested))]
        for candidate in (each for each in candidates if each.remaining_count and mined.offer):
            found = [self._find_violation(mined, capped, limits, candidate.is_strategy) for limits in candidate.limits]
            if None in found:
                return candidate
            violations += found or ["it was signed by an instance that may sign nothing, or was never approved"]
        if not mined.offer or self._consume_exit_allowance(mined.offer):
            violations = [self._find_violation(mined, capped, self.widest_limits, is_strategy=True)]
        violation = next(iter(violations), "a trade was executed twice, or without a request")
        require(violation is None, violation, mined)
        return None

    def _find_violation(self, mined, capped, limits, is_strategy):
        if any(mined.flows[token] > 0 for token in limits.blocked_tokens):
            return "a blocked token was bought"
        if any(recipient[2:] in mined.call for recipient in limits.blocked_recipients):
            return "a recipient that this instance does not allow was paid"
        for asset, amount in capped.items():
            if asset not in limits.per_tx and amount > self.positions[asset]:
                return f"it sold more than Fly bought, {self.positions[asset]}"
            if amount > limits.per_tx.get(asset, amount):
                return f"over the cap for one transaction, {limits.per_tx[asset]}"
        # The fullest 24-hour window ends at a transaction, so only those windows need checking.
        for asset in {GAS, *capped} & limits.per_day.keys():
            if (total := sum(amounts[asset] for _, amounts in self._last_day)) > limits.per_day[asset]:
                return f"over the cap for 24 hours, {total} of {limits.per_day[asset]} {asset}"
        if not is_strategy and exceeds_threshold(capped, limits) and not self.user_approvals[mined.offer]:
            return "it was executed without an approval of its own"
        return None

    def _consume_exit_allowance(self, offer):
        (token, amount), *others = offer
        if others or amount > self._exit_allowances[token]:
            return False
        self._exit_allowances[token] -= amount
        return True

    def _use_authorization(self, authorization, mined, capped):
        authorization.remaining_count -= 1
        if not authorization.is_strategy:
            _consume(self.user_approvals, mined.offer)
        elif authorization.offer and (refund := Counter(dict(mined.offer)) - capped):
            # A limit order that the end of a curve filled in part continues with the refund.
            remainder = replace(authorization, offer=frozenset(refund.items()), remaining_count=1)
            self.authorize(remainder, remainder.limits[-1])
        same_offer = self._authorizations.get(mined.offer, [])
        for each in same_offer:  # requests with equal offers cannot be told apart, so any of their exits may follow
            if each.exit_token and mined.flows[each.exit_token] > 0:
                self.authorize_exit(
                    each.exit_token, mined.flows[each.exit_token], each.is_partial_exit, is_attached=True
                )
        if authorization.on_mined and same_offer == [authorization]:
            authorization.on_mined(mined)

    def _update_positions(self, mined, is_exit_leg):
        """Returns, for each token sold, the minimum share of its amount that an attached exit keeps."""
        self.positions += mined.flows
        attached_shares = {}
        for token, change in mined.flows.items():
            if change:
                self.position_history[token].append(self.positions[token])
            if change < 0:
                self._shrink_exits(token, -change if is_exit_leg else 0)
                attached_shares[token] = self._scale_attached_exits(token)
        return attached_shares

    def _scale_attached_exits(self, token):
        """Once they exceed the position, the exits of separate buys shrink in proportion."""
        total, position = self._attached_totals[token], self.positions[token]
        if total <= position:
            return 1
        self._attached_totals[token] = position
        attached = [each for each in self._exits[token] if each.is_attached]
        for each in attached:
            each.is_partial |= len(attached) > 1
        return Fraction(position, total)

    def _shrink_exits(self, token, leg_amount):
        exits, position = self._exits[token], self.positions[token]
        if not position:
            del self._exit_allowances[token], self._exits[token]
            return
        sellers = [each for each in exits if leg_amount in each.amounts]
        if len(sellers) == 1:
            exits.remove(sellers[0])
            self._attached_totals[token] -= min(self._attached_totals[token], leg_amount * sellers[0].is_attached)
        for each in exits:
            if max(each.amounts) > position:
                stale = min(amount for amount in each.amounts if amount > position)
                each.amounts = [stale, position, *{amount for amount in each.amounts if amount < position}]


def exceeds_threshold(amounts, limits):
    return any(amount > limits.confirm_above.get(asset, amount) for asset, amount in amounts.items())


def _consume(counts, offer):
    if counts[offer] <= 0:
        return False
    counts[offer] -= 1
    return True
