"""The spending rules: one pure function from a decoded intent to a verdict."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from fly.amounts import BPS, ETH, Asset, compute_shortfall_bps, subtract_bps_floor
from fly.evm.hashing import to_checksum_address
from fly.evm.transaction import Step
from fly.rules.decoders.plan import decode_plan
from fly.rules.intent import OPERATOR_ACTIONS, DecodeContext, DecodeError, Intent
from fly.rules.policy import UNLIMITED, EffectivePolicy, Policy

MAX_DEADLINE_SECONDS = 3600
ADOPTION_HINT = "The operator can run `fly adopt` for tokens that the wallet holds and the ledger lacks."

type VerdictOutcome = Literal["sign", "escalate", "reject"]


class SpendTotals(NamedTuple):
    """The ledger's amounts that count against the limits."""

    assets: Mapping[str, int] = {}  # in the last 24 hours
    gas: int = 0
    # Bought by Fly, less what it has sold or is selling. `positions` counts only buys made while the token had no cap.
    positions: Mapping[str, int] = {}
    holdings: Mapping[str, int] = {}
    exit_gas: int = 0  # wei reserved for the sales of live exits
    exit_amounts: Mapping[str, int] = {}  # tokens that live exits may have to sell


class ExecutionEstimate(NamedTuple):
    """A plan's expected result, from the node. The agent supplies none of it."""

    expected_out: int = 0
    impact_bps: int = 0
    gas_cost: int = 0  # of the steps still to be signed, at the fee to be signed
    eth_balance: int = UNLIMITED


class Verdict(NamedTuple):
    outcome: VerdictOutcome
    code: str = ""
    reason: str = ""
    needs: str = ""  # who can approve an escalation: person or root


SIGN = Verdict("sign")
POLICY_EXPIRED = Verdict("reject", "policy_expired", "The envelope in FLY_POLICY has expired; the root must sign anew.")


def decode_plan_or_reject(steps: Sequence[Step], context: DecodeContext, policy: Policy) -> Intent | Verdict:
    """The plan's intent, or the rejection of a plan that has none."""
    try:
        return decode_plan(steps, context)
    except DecodeError as error:
        blocked = next(_check_blocklist([*(step.to for step in steps), *error.payees], policy), None)
        return blocked or _reject("undecodable", f"Fly refuses this transaction: {error}.")


def evaluate_intent(
    intent: Intent,
    context: DecodeContext,
    effective_policy: EffectivePolicy,
    totals: SpendTotals,
    estimate: ExecutionEstimate,
    now: int,
) -> Verdict:
    """The first rejection in the order below; else the first escalation; else a signature."""
    policy = effective_policy.policy
    binding = [
        *_check_blocklist((intent.recipient, *intent.beneficiaries, *intent.counterparties), policy),
        *_check_permissions(intent, effective_policy, now),
    ]
    if intent.kind in OPERATOR_ACTIONS:
        return select_strictest([*binding, *_check_operator_action(intent, effective_policy, estimate)])
    caps = list(_check_caps(intent, context, policy, totals))
    if effective_policy.root:
        caps = [verdict._replace(outcome="escalate", needs="root") for verdict in caps]
    verdicts = [
        *binding,
        *_check_allowlists(intent, context, policy),
        *_check_price(intent, context, policy, estimate, now, caps[0].reason if caps else ""),
        *caps,
        *_check_exit_amounts(intent, policy, totals),
        *_check_intent_gas(intent, context, policy, totals, estimate),
        *check_confirmation(intent.spends, policy),
    ]
    return select_strictest(verdicts)


def select_strictest(verdicts: Sequence[Verdict]) -> Verdict:
    """The first rejection; else the first that needs the root; else the first that needs the user."""
    return min(verdicts, key=_rank_verdict, default=SIGN)


def _rank_verdict(verdict: Verdict) -> tuple[bool, bool, bool]:
    return verdict.outcome != "reject", verdict.needs != "root", verdict.needs != "person"


def is_exit(intent: Intent, policy: Policy, payer: str) -> bool:
    """A sale, with the proceeds going to the payer, of a token that has no cap: what Fly bought bounds it instead."""
    if intent.kind not in ("sell", "swap") or intent.asset_in == ETH or intent.asset_in.address in policy.max_per_tx:
        return False
    if intent.recipient != payer:
        return False
    proceeds = intent.asset_out.address
    return proceeds in policy.max_per_tx or (intent.kind == "sell" and proceeds == intent.pair)


def is_selling(intent: Intent, policy: Policy, payer: str) -> bool:
    return (intent.kind == "sell" and intent.recipient == payer) or is_exit(intent, policy, payer)


def check_confirmation(spends: Mapping[Asset, int], policy: Policy) -> Iterator[Verdict]:
    if policy.confirm_above is None:
        yield Verdict("escalate", "confirm_above", "FLY_CONFIRM_ABOVE is 0, so a person approves every send.", "person")
        return
    for asset, amount in spends.items():
        threshold = policy.confirm_above.get(asset.address, UNLIMITED)
        if amount > threshold:
            request = (
                f"selling all {asset.label} that Fly buys" if amount == UNLIMITED else asset.format_with_symbol(amount)
            )
            reason = f"FLY_CONFIRM_ABOVE is {asset.format_with_symbol(threshold)}, so a person must approve {request}."
            yield Verdict("escalate", "confirm_above", reason, "person")


def _reject(code: str, reason: str) -> Verdict:
    return Verdict("reject", code, reason)


def _check_blocklist(addresses: Sequence[str], policy: Policy) -> Iterator[Verdict]:
    for address in addresses:
        if address in policy.block:
            reason = f"FLY_BLOCK lists {to_checksum_address(address)}, which is never bought from or paid."
            yield _reject("blocked", reason)


def _check_permissions(intent: Intent, effective_policy: EffectivePolicy, now: int) -> Iterator[Verdict]:
    if now >= effective_policy.expires_at:
        yield POLICY_EXPIRED
    if intent.kind == "launch" and not effective_policy.policy.allow_launch:
        yield _reject("launch_not_allowed", "FLY_ALLOW_LAUNCH is off, and launching needs it on.")
    if intent.kind == "transfer" and not effective_policy.policy.allows_transfers:
        yield _reject("recipient_not_allowed", "FLY_ALLOW_OTHER_RECIPIENT is off, and a transfer needs it.")


def _check_operator_action(intent: Intent, policy: EffectivePolicy, estimate: ExecutionEstimate) -> Iterator[Verdict]:
    if intent.value + estimate.gas_cost > estimate.eth_balance:
        balance, value, cost = map(ETH.format_with_symbol, (estimate.eth_balance, intent.value, estimate.gas_cost))
        yield _reject("insufficient_balance", f"The wallet holds {balance}; this sends {value} and may cost {cost}.")
    if policy.root:
        yield Verdict("escalate", "operator_action", "FLY_POLICY is set, so the root must approve this.", "root")


def _check_allowlists(intent: Intent, context: DecodeContext, policy: Policy) -> Iterator[Verdict]:
    allowed = policy.allow_other_recipient
    for payee in (intent.recipient, *intent.beneficiaries):
        if payee != context.wallet and allowed is not None and payee not in allowed:
            yield _reject(
                "recipient_not_allowed",
                f"FLY_ALLOW_OTHER_RECIPIENT is {_format_addresses(allowed) or 'off'}, so nothing may go to "
                f"{to_checksum_address(payee)}. The paying wallet, {to_checksum_address(context.wallet)}, would pass.",
            )
    bought = intent.asset_out
    if intent.is_trade and policy.allow_tokens is not None:
        is_always_allowed = bought in (ETH, context.deployment.stable) or (
            intent.kind == "sell" and bought.address == intent.pair
        )
        if not is_always_allowed and bought.address not in policy.allow_tokens:
            yield _reject(
                "token_not_allowed",
                f"FLY_ALLOW_TOKENS is {_format_addresses(policy.allow_tokens) or 'empty'}, "
                f"so {bought.label} may not be bought. "
                f"Those tokens, ETH and {context.deployment.stable.label} would pass.",
            )


def _format_addresses(addresses: frozenset[str]) -> str:
    remainder = f" and {len(addresses) - 3} more" if len(addresses) > 3 else ""
    return ", ".join(map(to_checksum_address, sorted(addresses)[:3])) + remainder


def _check_price(
    intent: Intent, context: DecodeContext, policy: Policy, estimate: ExecutionEstimate, now: int, cap_reason: str
) -> Iterator[Verdict]:
    if not intent.is_trade:
        return
    if not intent.min_out:
        yield _reject("zero_minimum", "The minimum output would be zero, which protects nothing. Trade more.")
    if intent.deadline > now + MAX_DEADLINE_SECONDS:
        yield _reject("deadline_too_far", f"The swap's deadline is more than {MAX_DEADLINE_SECONDS} s from now.")
    cap = policy.max_slippage_bps
    if intent.min_out < subtract_bps_floor(estimate.expected_out, cap):
        requested_bps = max(cap + 1, compute_shortfall_bps(intent.min_out + 1, estimate.expected_out))
        reason = f"FLY_MAX_SLIPPAGE_BPS is {cap} and the plan allows {requested_bps}. Up to {cap} passes."
        yield _reject("slippage_cap", reason)
    cap, impact = policy.max_impact_bps, estimate.impact_bps
    if impact > cap and not is_exit(intent, policy, context.wallet):
        # On a constant-product curve, impact i takes an input in proportion to i / (1 - i).
        max_amount = intent.amount_in * cap * (BPS - impact) // (impact * (BPS - cap))
        format_input = intent.asset_in.format_with_symbol
        remedy = f"About {format_input(max_amount)} would pass." if impact < BPS * 99 // 100 else "Trade far less."
        impact_note = f"{format_input(intent.amount_in)} moves the price by {impact}"
        yield _reject("impact_cap", f"FLY_MAX_IMPACT_BPS is {cap} and {impact_note}. {cap_reason or remedy}")


def _check_caps(intent: Intent, context: DecodeContext, policy: Policy, totals: SpendTotals) -> Iterator[Verdict]:
    if is_exit(intent, policy, context.wallet):
        asset, held = intent.asset_in, totals.positions.get(intent.asset_in.address, 0)
        if intent.amount_in > held:
            is_unrecorded = intent.amount_in > totals.holdings.get(asset.address, 0)
            yield _reject(
                "over_position",
                f"FLY_MAX_PER_TX has no cap for {asset.label}, so only what Fly bought while it had none may be sold. "
                f"The request is {asset.format(intent.amount_in)}; up to {asset.format(held)} would pass."
                + (f" {ADOPTION_HINT}" if is_unrecorded else ""),
            )
        return
    for asset, amount in intent.spends.items():
        cap = policy.max_per_tx.get(asset.address)
        if cap is None:
            reason = f"FLY_MAX_PER_TX has no cap for {asset.label}, so the {asset.format(amount)} may not be spent."
            sale_note = " It may only be sold, for its pair or a capped asset, to the paying wallet."
            yield _reject("no_cap", reason + ("" if asset.symbol else sale_note))
        elif amount > cap:
            left_today = policy.max_per_day.get(asset.address, 0) - totals.assets.get(asset.address, 0)
            yield reject_over_cap(asset, amount, cap, max(0, min(cap, left_today)))
    for asset, amount in intent.spends.items():
        cap, used = policy.max_per_day.get(asset.address, 0), totals.assets.get(asset.address, 0)
        if used + amount > cap:
            yield _reject(
                "daily_cap",
                f"FLY_MAX_PER_DAY is {asset.format_with_symbol(cap)}, {asset.format(used)} went out in the last "
                f"24 hours and the request is {asset.format_with_symbol(amount)}. "
                f"Up to {asset.format(max(0, cap - used))} would pass.",
            )


def _check_exit_amounts(intent: Intent, policy: Policy, totals: SpendTotals) -> Iterator[Verdict]:
    asset, amount = intent.asset_in, intent.amount_in
    held, covered = totals.holdings.get(asset.address, 0), totals.exit_amounts.get(asset.address, 0)
    if intent.is_approval:
        if amount > held:
            reason = f"The approval is for {asset.format_with_symbol(amount)}; Fly holds {asset.format(held)}."
            yield _reject("over_position", reason)
        return
    # Spending a capped token must not use up the part of its daily cap that an exit needs.
    cap, used = policy.max_per_day.get(asset.address), totals.assets.get(asset.address, 0)
    if cap is not None and displaces_exits(amount, cap - used, held, covered):
        yield _reject(
            "exit_reserve",
            f"FLY_MAX_PER_DAY is {asset.format_with_symbol(cap)}, {asset.format(used)} went out in the last "
            f"24 hours, live exits need {asset.format(covered)} and the request is {asset.format(amount)}. "
            f"Up to {asset.format(max(0, cap - used - covered))} would pass.",
        )


def displaces_exits(amount: int, available: int, held: int, covered: int) -> bool:
    """Whether spending `amount` of a limit increases the exits' shortfall. A sale also reduces what they cover."""
    return covered > 0 and amount + min(covered, max(0, held - amount)) > max(available, covered)


def reject_over_cap(asset: Asset, amount: int, cap: int, max_amount: int) -> Verdict:
    return _reject(
        "per_tx_cap",
        f"FLY_MAX_PER_TX is {asset.format_with_symbol(cap)} and the request is {asset.format_with_symbol(amount)}. "
        f"Up to {asset.format(max_amount)} would pass.{format_base_units_hint(asset, amount, cap)}",
    )


def format_base_units_hint(asset: Asset, amount: int, max_amount: int) -> str:
    whole_units, fraction = divmod(amount, 10**asset.decimals)
    if fraction or not 10 ** (asset.decimals * 2 // 3) <= whole_units <= max_amount * 1000:
        return ""
    return f' Amounts are in whole units: if that was base units, ask for "{asset.format(whole_units)}".'


def _check_intent_gas(
    intent: Intent, context: DecodeContext, policy: Policy, totals: SpendTotals, estimate: ExecutionEstimate
) -> Iterator[Verdict]:
    is_sale = context.is_exit_approval or is_selling(intent, policy, context.wallet)
    return check_gas(policy, totals, estimate, intent.value, is_sale)


def check_gas(
    policy: Policy, totals: SpendTotals, estimate: ExecutionEstimate, value: int, is_sale: bool
) -> Iterator[Verdict]:
    cost, balance = estimate.gas_cost, estimate.eth_balance
    exit_note = f"{ETH.format_with_symbol(totals.exit_gas)} reserved for the sales of exits"
    sale_budget = 0 if is_sale else policy.max_gas_per_day - policy.max_gas_per_day * 4 // 5
    budget = policy.max_gas_per_day - max(sale_budget, totals.exit_gas)
    if totals.gas + cost > budget:
        sale_note = "its last fifth kept for selling" if sale_budget else ""
        reserve_note = exit_note if totals.exit_gas > sale_budget else sale_note
        yield _reject(
            "gas_cap",
            f"FLY_MAX_GAS_PER_DAY is {ETH.format_with_symbol(policy.max_gas_per_day)}"
            f"{f', with {reserve_note}' if reserve_note else ''}. "
            f"The plan may cost {ETH.format_with_symbol(cost)} in gas, "
            f"and up to {ETH.format(max(0, budget - totals.gas))} would pass.",
        )
    reserve = max(0 if is_sale else policy.gas_reserve, totals.exit_gas)
    if value + cost + reserve > balance:
        balance_note = f"The wallet holds {ETH.format_with_symbol(balance)} and gas may cost {ETH.format(cost)}."
        available = balance - cost - reserve
        limit_note = (
            f"Up to {ETH.format_with_symbol(available)} would pass, not {ETH.format(value)}." if available > 0 else ""
        )
        remedy = limit_note or "It needs more ETH."
        reserve_note = f"FLY_GAS_RESERVE keeps {ETH.format_with_symbol(reserve)} for selling. " if reserve else ""
        reserve_note = f"There is {exit_note}. " if reserve and reserve == totals.exit_gas else reserve_note
        yield _reject("gas_reserve", f"{reserve_note}{balance_note} {remedy}")
