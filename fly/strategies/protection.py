"""How far exits protect a position, now or after a plan."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from fly.amounts import BPS, Asset, format_amount
from fly.core.errors import FlyError
from fly.evm.hashing import ZERO_ADDRESS
from fly.strategies.alerts import CANNOT_SELL, UnsavedErrors, get_block_reason
from fly.strategies.kinds import decode_exit, is_liquidation_sale
from fly.strategies.kinds.exit import ExitStrategy
from fly.strategies.locks import has_scheduler
from fly.strategies.market_data import describe_cap_shortfall
from fly.strategies.store import StrategyStore
from fly.trading.account import Account
from fly.trading.hot_wallet import HotWallet
from fly.trading.plans import PreparedPlan
from fly.trading.positions import load_position
from fly.wallet.ledger import DAY_SECONDS
from fly.wallet.strategy_records import SchedulerPartition, StrategyRecord
lazy from fly.trading.session_account import describe_missing_approval


class Protection(NamedTuple):
    covered_bps: int
    status: Literal["ok", "none", "blocked", "unwatched"]
    reason: str
    is_complete: bool = False


_NO_EXIT = Protection(0, "none", "No exit covers this position.")
_COVERED_ONCE_SENT = "Once this plan is sent, exits will cover all of it."


class ProtectionService:
    def __init__(
        self, wallet: HotWallet, account: Account, unsaved_errors: UnsavedErrors, starts_background: bool
    ) -> None:
        self._wallet = wallet
        self._account = account
        self._unsaved_errors = unsaved_errors
        self._starts_background = starts_background

    def get_protection(self, holder: str, balances: dict[str, int]) -> dict[str, Protection]:
        """By token. A wallet's ledger is read even by an instance without its key."""
        wallet = self._wallet
        is_own = wallet.settings.key is not None and holder == self._account.owner_address
        database = wallet.ledger.database if is_own else wallet.open_database(holder)
        partition = wallet.partition if is_own else SchedulerPartition(False, ZERO_ADDRESS)

        def assess_token(token: str, balance: int) -> Protection:
            try:
                exits = StrategyStore(database).list_token_exits(partition, token) if database.exists() else []
                if not exits:
                    return _NO_EXIT
                held = min(balance, load_position(database, token, partition.session).tokens)
                is_watched = (is_own and wallet.runs_partition(partition)) or has_scheduler(database, partition, True)
                return _build_protection(
                    _sum_coverage(exits, held), balance, self._find_block_reason(exits), is_watched
                )
            except FlyError as error:
                return Protection(0, "blocked", error.message)

        return {token: assess_token(token, balance) for token, balance in balances.items()}

    def get_planned_protection(
        self, token: str, bought: int, planned: ExitStrategy | None, blocking_reason: str, replaced_id: str = ""
    ) -> Protection:
        """Once a plan has added `bought` to the position, the exit `planned`, or both."""
        wallet = self._wallet
        exits = [each for each in wallet.list_exits(token) if each.id != replaced_id]
        if not exits and not planned:
            return _NO_EXIT
        held = wallet.get_position(token).tokens
        covered, covered_on_fall = _sum_coverage(exits, held)
        if planned:
            covered = min(held + bought, covered + planned.amount)
            covered_on_fall = min(held + bought, covered_on_fall + planned.amount * planned.has_closing_rule)
            blocking_reason = blocking_reason or self._find_cap_shortfall(token, covered)
        block_reason = self._find_block_reason(exits) or (blocking_reason and f"{CANNOT_SELL} {blocking_reason}")
        is_watched = self._starts_background or has_scheduler(wallet.ledger.database, wallet.partition, is_exit=True)
        protection = _build_protection((covered, covered_on_fall), held + bought, block_reason, is_watched)
        return protection._replace(reason=_COVERED_ONCE_SENT) if planned and protection.is_complete else protection

    def require_cap_for_exit(self, token: str, bought: int, amount: int) -> None:
        """Refuses a new exit of `amount` that could use up the part of a token's daily cap that live exits need."""
        covered = self._wallet.get_covered_amount(token)
        needed = min(self._wallet.get_position(token).tokens + bought, covered + amount)
        if 0 < covered < needed and (shortfall := self._find_cap_shortfall(token, needed)):
            raise FlyError("exit_reserve", f"With this exit, {shortfall}", verdict="reject")

    def assess_trade(self, prepared: PreparedPlan) -> tuple[list[str], Protection | None]:
        """Warnings of what a trade changes for live strategies, and for a buy the protection that it leaves."""
        wallet, plan, intent, quote = self._wallet, prepared.plan, prepared.intent, prepared.draft.quote
        if quote is None or quote.order.launch is None:
            return [], None
        token, warnings, protection = quote.order.launch.token, list[str](), None
        with suppress(FlyError):  # the verdict already reports a ledger that cannot be read
            live = StrategyStore(wallet.ledger.database).list_live(wallet.partition)
            exits = [each for each in live if each.is_exit and each.token == token]
            if intent.asset_in.address == token:
                is_full = plan.sells_balance or (bool(live) and intent.amount_in >= wallet.get_position(token).tokens)
                if exits:
                    warnings.append(f"This sale {'ends' if is_full else 'may shrink'} {_format_ids('exit', exits)}.")
                if buyers := [each for each in live if each.buys_token(token)]:
                    effect = "is paused by this sale" if is_full else "stays active and may buy the token again"
                    warnings.append(f"Buying by {_format_ids('strategy', buyers)} {effect}.")
            elif intent.recipient == plan.payer and (exits or wallet.settings.runs_strategies):
                planned = decode_exit(plan.attached["terms"]) if plan.attached else None
                missing_approval = "" if self._account.is_direct else describe_missing_approval(intent.asset_out.label)
                blocking_reason = missing_approval if missing_approval in prepared.draft.warnings else ""
                protection = self.get_planned_protection(token, plan.expected_out, planned, blocking_reason)
                if protection.status != "none" and not protection.is_complete and not blocking_reason:
                    percentage = format_amount(protection.covered_bps, 2)
                    warnings.append(f"After this buy, exits cover {percentage}%. {protection.reason}")
                warnings += self._list_exit_warnings(live, token) if plan.attached else []
        return warnings, protection

    def list_strategy_warnings(self, record: StrategyRecord) -> Iterator[str]:
        """How a planned strategy would interact with the live ones."""
        live = StrategyStore(self._wallet.ledger.database).list_live(record.partition)
        live = [each for each in live if each.id != record.id]
        exits = [each for each in live if each.is_exit]
        if record.is_exit:
            if other := next((each for each in exits if each.token == record.token), None):
                yield f"The exit {other.id} already covers this token. Each sells its own shares, so they add up."
            yield from self._list_exit_warnings(live, record.token)
            return
        if duplicate := next((each for each in live if (each.kind, each.terms) == (record.kind, record.terms)), None):
            yield f"The strategy {duplicate.id} has the same terms; this would be a second one."
        if record.terms.get("exit_rules"):
            yield "Once the exit of any fill has sold all of it, this strategy is paused, so that it does not buy back."
            yield from self._list_exit_warnings(live, record.token)
        elif affected := [each for each in exits if record.buys_token(each.token)]:
            yield f"What it buys is uncovered by {_format_ids('exit', affected)}, whose full sale would pause it."
        elif affected := [each for each in exits if each.token == record.token]:
            yield f"Its sale may shrink or end {_format_ids('exit', affected)}."

    def _find_cap_shortfall(self, token: str, needed: int) -> str:
        headroom = self._wallet.get_daily_headroom(token, int(time.time()))
        return describe_cap_shortfall("FLY_MAX_PER_DAY", token, headroom, needed) if headroom < needed else ""

    def _find_block_reason(self, exits: list[StrategyRecord]) -> str:
        return next(filter(None, (get_block_reason(record, self._unsaved_errors) for record in exits)), "")

    def _list_exit_warnings(self, live: list[StrategyRecord], token: str) -> Iterator[str]:
        if buyers := [each for each in live if each.buys_token(token)]:
            yield f"Later buys by {_format_ids('strategy', buyers)} are uncovered, and this exit's full sale pauses it."
        if (seconds_left := self._wallet.settings.effective_policy.expires_at - int(time.time())) < DAY_SECONDS:
            yield f"The envelope in FLY_POLICY expires in {seconds_left // 60} minutes. No exit can sell after that."


def _sum_coverage(exits: list[StrategyRecord], held: int) -> tuple[int, int]:
    """The tokens that any exit covers, and those that a rule other than a take-profit covers."""
    closing = (each for each in exits if is_liquidation_sale(each) or decode_exit(each.terms).has_closing_rule)
    on_fall = sum(record.covered_amount for record in closing)
    return min(held, sum(record.covered_amount for record in exits)), min(held, on_fall)


def _build_protection(coverage: tuple[int, int], balance: int, block_reason: str, is_watched: bool) -> Protection:
    covered_bps, on_fall_bps = (min(BPS, amount * BPS // balance) if balance else BPS for amount in coverage)
    reasons = []
    if block_reason or not is_watched:
        reasons.append(block_reason or "No process runs its exits. Start a server or `fly run`.")
    if covered_bps < BPS:
        uncovered = Asset(ZERO_ADDRESS).format(balance - coverage[0])
        reasons.append(f"{uncovered} tokens are uncovered and need an exit of their own.")
    if on_fall_bps < covered_bps:
        reasons.append(f"Only {format_amount(on_fall_bps, 2)}% is sold on a fall; other exits only take profit.")
    reason = " ".join(reasons) or "Live exits cover all of it."
    return Protection(
        covered_bps, "blocked" if block_reason else "ok" if is_watched else "unwatched", reason, not reasons
    )


def _format_ids(noun: str, records: list[StrategyRecord]) -> str:
    others = f" and {len(records) - 1} more" if records[1:] else ""
    return f"the {noun} {records[0].id}{others}"
