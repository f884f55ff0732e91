"""An exit covers tokens that Fly bought. Its rules compare their actual cost with what a sale would return."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from math import ceil, inf
from operator import itemgetter
from typing import Any, NamedTuple

from fly.amounts import BPS, AmountSpec, Asset, scale_amounts
from fly.core.durations import format_duration
from fly.core.errors import FlyError
from fly.core.records import define_stored_keys
from fly.evm.batch import Deferred
from fly.strategies.base import AssetCatalog, Decision, Leg, LegFill, PositionData, Progress
from fly.trading.quoter import Order, Quote

STORED_KEYS = define_stored_keys(
    "token tokens cost gone since_nonce since_time stop_loss_pct trailing_pct take_profit recover_stake_pct "
    "creator_held at_graduation max_hold bought_at is_fill",
    tokens="amount",
    gone="missing_amount",
    creator_held="creator_balance",
)
SIMULATED_KEY = "imagined"  # in `progress`: it covers a dry run's buy, which no balance shows
_RECOVERY = "recovery"
_RECOVERY_MARGIN_BPS = 50  # so that a small price move does not make the sale miss its minimum
# A remainder is dust below the starting position divided by this, or below this cost in base units of the pair.
DUST_DIVISOR, _DUST_COST = 10**6, 100
_GRADUATION_GAS = 2_100_000  # an upper bound for opening a full curve's pool

# A short name for each rule, by the start of its legs' reason.
_RULE_NAMES = {
    "stop-loss": "stop_loss",
    "trailing stop": "trailing",
    "take-profit": "take_profit",
    "recovering the stake": "recover_stake",
    "max_hold": "max_hold",
    "the creator sold": "creator_sell",
    "graduation": "graduation",
}


class IdleRange(NamedTuple):
    """Within it, while the venue and the creator's balance stay the same, a decision would only `update_peak`."""

    stop_value: float  # of a sale of all covered tokens; both bounds are exclusive
    target_value: float
    end_time: float  # exclusive


class ExitStrategy(NamedTuple):
    token: str
    amount: int = 0  # the tokens that it covers at the start
    cost: int = 0  # in the pair
    missing_amount: int = 0  # tokens that the ledger counted then, although they had left the wallet another way
    since_nonce: int = 0
    since_time: int = 0  # the chain's; an earlier snapshot is a lagging node's
    stop_loss_pct: int = 0
    trailing_pct: int = 0
    take_profit: Sequence[Sequence[int]] = ()  # the gain and the share of the position, in percent; ascending
    recover_stake_pct: int = 0
    creator_balance: int | None = None  # set where a sale by the creator is a trigger
    at_graduation: bool = False
    max_hold: int = 0  # seconds
    bought_at: int = 0  # the chain's time of the latest buy that it covers
    is_fill: bool = False  # it covers one buy, which no other such exit does

    @property
    def has_closing_rule(self) -> bool:
        has_stop = self.stop_loss_pct or self.trailing_pct
        return bool(has_stop or self.max_hold or self.at_graduation or self.creator_balance is not None)

    def describe_terms(self, assets: AssetCatalog) -> str:
        token = Asset(self.token)
        covered = f"what this buy receives of {token.label}"
        if self.amount:
            cost = assets.get_launch(self.token).pair.format_with_symbol(self.cost)
            covered = f"{token.format_with_symbol(self.amount)}, which cost {cost}"
        return f"An exit covers {covered}: {self.describe_rules()}."

    def describe_rules(self) -> str:
        rules = [
            self.stop_loss_pct and f"sell all at a loss of {self.stop_loss_pct}%",
            self.trailing_pct and f"sell all at {self.trailing_pct}% below the peak",
            *(f"sell {share}% at a gain of {gain}%" for gain, share in self.take_profit),
            self.recover_stake_pct and f"recover the stake at a gain of {self.recover_stake_pct}%",
            self.creator_balance is not None and "sell all if the creator's balance falls",
            self.at_graduation and "sell all at graduation",
            self.max_hold and f"sell all {format_duration(self.max_hold)} after the buy",
        ]
        return "; ".join(str(rule) for rule in rules if rule)

    def list_id_fields(self, assets: AssetCatalog | None = None) -> list[str]:
        fields = [
            self.stop_loss_pct and f"stop_loss={self.stop_loss_pct}",
            self.trailing_pct and f"trailing={self.trailing_pct}",
            self.take_profit and "take_profit=" + ",".join(f"{gain}/{share}" for gain, share in self.take_profit),
            self.recover_stake_pct and f"recover_stake={self.recover_stake_pct}",
            self.max_hold and f"max_hold={format_duration(self.max_hold)}",
            self.creator_balance is not None and "on_creator_sell",
            self.at_graduation and "at_graduation",
        ]
        return [str(field) for field in fields if field]

    def list_warnings(self) -> Iterator[str]:
        if self.creator_balance == 0:
            yield "The creator's wallet holds none of the token now, so that rule may never trigger."

    def get_remaining_spend(self, assets: AssetCatalog, progress: Progress) -> dict[Asset, int]:
        return {Asset(self.token): progress.get("held", self.amount)} if self._can_sell(progress) else {}

    def get_cost(self, amount: int) -> int:
        return self.cost * amount // (self.amount or 1)

    def estimate_gas(self, progress: Progress, per_tx_cap: int, sale_gas: int) -> int:
        """For every sale that it may still make. Under a cap of the token's own, a sale goes in parts."""
        held = progress.get("held", self.amount)
        extra_parts = (held - 1) // (per_tx_cap or held or 1)
        sale_count = len(list(self._list_profit_rules(progress))) + self.has_closing_rule + extra_parts
        return int(min(max(1, sale_count) * sale_gas + self.at_graduation * _GRADUATION_GAS, 2**50))

    def request_decision(self, market: PositionData, progress: Progress) -> Deferred[Decision]:
        covered, is_simulated = progress.get("held", self.amount), progress.get(SIMULATED_KEY)
        # Until a mined leg is booked, its sale would look like a manual one.
        is_booked = not market.has_unbooked_leg(self.token)
        held = covered if is_simulated else min(covered, self._get_unsold_amount(market, is_booked))
        balance, creator = market.request_balance(self.token), market.assets.get_launch(self.token).creator
        sellable = Deferred.from_value(held) if is_simulated else balance.map(lambda amount: min(held, amount))
        creator_balance = market.request_balance(self.token, creator) if self.creator_balance is not None else None
        sale_limit = market.request_sale_limit(self.token, sellable)
        deferred_quote = market.request_quote(self.token, "sell", held) if held else None

        def make_decision(remaining: int) -> Decision:
            now, seen_at = market.timestamp, progress.get("seen_at", self.since_time)
            if now < seen_at:
                raise FlyError("stale_price", f"The node is {seen_at - now} s behind a block that it has shown.")
            if remaining < covered and is_booked and market.is_settled:
                return self._shrink_position(progress, remaining)
            if held < covered and is_booked and market.is_position_settled:
                return self._shrink_position(progress, held)
            if not self._can_sell(progress):
                return Decision(progress, final_state="done", note="What is left is too small to sell.")
            if self._is_dust(remaining) or not deferred_quote:
                return Decision(progress)

            quote = deferred_quote.get_result()
            updated = dict(self.update_peak(progress, quote.amount_out, held, now))
            creator_peak, has_creator_sold = updated.get("creator_peak", self.creator_balance or 0), False
            if creator_balance:
                if creator_balance.get_result() > creator_peak:
                    updated |= {"creator_peak": creator_balance.get_result(), "seen_at": now}
                # Ten blocks share a second, so only a later second is certain to follow the peak.
                has_creator_sold = creator_balance.get_result() < creator_peak and now > seen_at

            limit = sale_limit.get_result()
            closing_sale, leg = market.build_order(self.token, "sell", min(remaining, limit.max_amount)), None
            # Once a closing rule has triggered, the exit sells whatever the price does next.
            if trigger := updated.get("closing") or self._find_trigger(quote, held, updated, has_creator_sold, now):
                updated["closing"], leg = trigger, Leg(closing_sale, trigger, is_urgent=True)
                if held < covered and is_booked:  # otherwise the rest of `covered` would be taken from a later buy
                    updated = dict(self._shrink_position(updated, held).progress)
            elif remaining == covered:  # otherwise the levels are about to be scaled
                leg = self._build_profit_leg(closing_sale, quote.amount_out, held, updated)
            return Decision(updated, leg, blocking_reason=limit.blocking_reason, closing_sale=closing_sale)

        return sellable.map(make_decision)

    def update_peak(self, progress: Progress, value: int, held: int, now: int) -> Progress:
        """`value` is that of `held` tokens. Returns `progress` itself unless a trailing stop has a new peak."""
        if self.trailing_pct and value > _compute_peak_value(progress, held):
            return {**progress, "peak": (value, held), "seen_at": now}
        return progress

    def compute_stop_value(self, progress: Progress, held: int) -> float:
        """The highest value of `held` tokens at which a stop triggers."""
        return max(self._compute_stop_values(progress, held))

    def compute_idle_range(self, progress: Progress, creator_balance: int) -> IdleRange:
        """A replay needs no decision until the market leaves this range."""
        held, end_time, target_value = progress.get("held", self.amount), self._get_deadline(), inf
        if profit_rule := self._find_next_profit_rule(progress):
            target_value = self._compute_target_value(profit_rule[0], held)
        if self.creator_balance is not None and creator_balance < progress.get("creator_peak", self.creator_balance):
            end_time = min(end_time, progress.get("seen_at", self.since_time) + 1)
        return IdleRange(self.compute_stop_value(progress, held), target_value, end_time)

    def apply_fill(self, progress: Progress, fill: LegFill) -> Progress:
        held_before, levels = progress.get("held", self.amount), self._get_levels(progress)
        held, proceeds = max(0, held_before - fill.amount_in), progress.get("proceeds", 0) + fill.amount_out
        if fill.rule not in levels:
            return self._scale_progress(progress, held) | {"proceeds": proceeds}
        sold = self.get_sold_by_level(progress)
        sold[fill.rule] = sold.get(fill.rule, 0) + fill.amount_in
        levels[fill.rule] = max(0, levels[fill.rule] - fill.amount_in)
        return {**progress, "held": held, "levels": levels, "sold": sold, "proceeds": proceeds}

    def get_sold_by_level(self, progress: Progress) -> dict[str, int]:
        """The tokens that take-profit levels have sold, by gain. They scale with the position, as the levels do."""
        if "sold" in progress or "levels" not in progress:
            return dict(progress.get("sold", {}))
        # A format 1 ledger stored only what each level has left.
        shares = {str(gain): share for gain, share in self.take_profit}
        filled = {gain: shares[gain] for gain, unsold in progress["levels"].items() if self._is_dust(unsold)}
        return scale_amounts(filled, progress.get("held", self.amount), 100 - sum(filled.values()))

    def _scale_progress(self, progress: Progress, held: int) -> dict[str, Any]:
        held_before, sold = progress.get("held", self.amount), self.get_sold_by_level(progress)
        scaled = {**progress, "held": held, "levels": scale_amounts(self._get_levels(progress), held, held_before)}
        return scaled | {"sold": scale_amounts(sold, held, held_before)} if sold else scaled

    def _can_sell(self, progress: Progress) -> bool:
        has_rule = self.has_closing_rule or any(self._list_profit_rules(progress))
        return has_rule and not self._is_dust(progress.get("held", self.amount))

    def _get_unsold_amount(self, market: PositionData, is_booked: bool) -> int:
        unsold = max(0, market.get_position(self.token).get_min_amount_since(self.since_nonce) - self.missing_amount)
        if self.is_fill and is_booked:
            return min(unsold, market.get_fill_shares(self.token).get(self.since_nonce, unsold))
        return unsold

    def _shrink_position(self, progress: Progress, remaining: int) -> Decision:
        shrunk = self._scale_progress(progress, remaining)
        if not self._can_sell(shrunk):
            note = "Its tokens were sold or moved another way, so the exit ends."
            return Decision(shrunk, final_state="done", note=note)
        note = f"Tokens were sold or moved another way, so the exit now covers {Asset(self.token).format(remaining)}."
        return Decision(shrunk, note=note)

    def _is_dust(self, amount: int) -> bool:
        return amount * DUST_DIVISOR <= self.amount or (amount < self.amount and self.get_cost(amount) < _DUST_COST)

    def _compute_stop_values(self, progress: Progress, held: int) -> tuple[float, float]:
        """The highest values of `held` tokens at which the stop-loss and the trailing stop trigger."""
        loss_pct, trailing_pct = self.stop_loss_pct, self.trailing_pct
        return (
            self.cost * (100 - loss_pct) * held // (self.amount * 100 or 1) if loss_pct else -inf,
            _compute_peak_value(progress, held * (100 - trailing_pct)) // 100 if trailing_pct else -inf,
        )

    def _get_deadline(self) -> float:
        return (self.bought_at or self.since_time) + self.max_hold if self.max_hold else inf

    def _find_trigger(self, quote: Quote, held: int, progress: Progress, has_creator_sold: bool, now: int) -> str:
        loss_value, trailing_value = self._compute_stop_values(progress, held)
        if quote.amount_out <= loss_value:
            return "stop-loss"
        if quote.amount_out <= trailing_value:
            return "trailing stop"
        if has_creator_sold:
            return "the creator sold"
        if now >= self._get_deadline():
            return f"max_hold of {format_duration(self.max_hold)}"
        return "graduation" if self.at_graduation and not quote.fill else ""

    def _get_levels(self, progress: Progress) -> dict[str, int]:
        """The tokens that each take-profit level has left to sell, by its gain."""
        if "levels" in progress:
            return dict(progress["levels"])
        return scale_amounts({str(gain): share for gain, share in self.take_profit}, self.amount, 100)

    def _list_profit_rules(self, progress: Progress) -> Iterator[tuple[int, str, int]]:
        """The gain, the key and the unsold tokens of each unfinished rule. Recovering the stake has no fixed size."""
        if self.recover_stake_pct and progress.get("proceeds", 0) < self.cost:
            yield self.recover_stake_pct, _RECOVERY, 0
        for gain, unsold in self._get_levels(progress).items():
            if not self._is_dust(unsold):
                yield int(gain), gain, unsold

    def _find_next_profit_rule(self, progress: Progress) -> tuple[int, str, int] | None:
        if not (self.take_profit or self.recover_stake_pct):
            return None
        return min(self._list_profit_rules(progress), key=itemgetter(0), default=None)

    def _build_profit_leg(self, closing_sale: Order, value: int, held: int, progress: Progress) -> Leg | None:
        gain, rule, amount = self._find_next_profit_rule(progress) or (0, "", 0)
        if not rule or value < self._compute_target_value(gain, held):
            return None
        reason, min_rate = f"take-profit at {gain}%", Fraction(0)
        if rule == _RECOVERY:
            reason, min_rate = "recovering the stake", Fraction(value * (BPS - _RECOVERY_MARGIN_BPS), held * BPS)
            amount = ceil((self.cost - progress.get("proceeds", 0)) / min_rate)
        order = closing_sale._replace(amount_spec=AmountSpec(min(amount, closing_sale.amount_spec.amount)))
        return Leg(order, reason, min_rate, rule=rule)

    def _compute_target_value(self, gain_pct: int, held: int) -> int:
        """The lowest value of `held` tokens that reaches `gain_pct`."""
        return -(-self.cost * (100 + gain_pct) * held // (self.amount * 100 or 1))


def get_rule_name(leg: Leg) -> str:
    return next(name for prefix, name in _RULE_NAMES.items() if leg.reason.startswith(prefix))


def _compute_peak_value(progress: Progress, amount: int) -> int:
    """Of `amount` tokens at the highest rate so far, rounded down."""
    numerator, denominator = progress.get("peak", (0, 1))
    return int(numerator * amount // denominator)
