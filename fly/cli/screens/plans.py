"""The screens of a quote, and of a plan before it is sent."""

from fly.cli.lookups import ADDRESS
from fly.cli.numbers import format_compact
from fly.cli.screens.phrases import format_bps, format_quantity, join_phrases
from fly.cli.screens.screen import Screen

_TAX_LABELS = {"fee_bps": "fee", "creator_tax_bps": "creator tax", "snipe_tax_bps": "snipe tax"}
# The summary spells these.
_SUMMARY_KEYS = ("asset_in", "amount_in", "min_out", "recipient", "launch_fee", "pair", "creator_tax_bps", "max_spend")
_MECHANISM_KEYS = ("prepared_id", "expires_in_s", "verdict", "code", "steps", "route", "legs", "launchpad", "state")


def build_quote(screen: Screen) -> None:
    take_value = screen.take_value
    for token in screen.load_tokens((screen.result["asset_in"], screen.result["asset_out"])).values():
        screen.add_token(token)
    for label, side in (("pay", "in"), ("receive", "out")):
        screen.add_field(
            label, screen.shorten_sentence(f"{take_value(f'amount_{side}')} {take_value(f'asset_{side}')}")
        )
    _add_costs(screen)
    launchpad = take_value("launchpad")
    screen.add_field("route", join_phrases(take_value("route"), launchpad and f"on {launchpad}"))
    screen.omit_keys("legs", "state")


def build_plan(screen: Screen, refusal: str = "") -> None:
    """The summary is everything that an approval covers, so it is shown whole. The caller prints `refusal`."""
    take_value, summary = screen.take_value, screen.take_value("summary")
    screen.omit_keys(*_SUMMARY_KEYS, *_MECHANISM_KEYS, "nothing_to_claim")
    _register_traded_token(screen)
    screen.add_summary(summary)
    _add_expected_output(screen)
    if share := take_value("share_of_balance_pct"):
        screen.add_field("selling", f"{share}% of the balance")
    _add_costs(screen)
    for key in ("wallet", "fee_recipient"):
        address = take_value(key)
        screen.add_field(key.replace("_", " "), address if address and address not in summary else None)
    if protection := take_value("protection"):
        status, coverage = protection["status"], f"{protection['covered_pct']}% of the position is covered"
        text = {"none": "none", "ok": coverage}.get(status, f"{coverage}. {protection['reason']}")
        screen.add_field("exit", text, None if status in ("ok", "none") else "warning")
    if take_value("simulated") is False:
        screen.add_notice("This plan was not simulated.")
    if take_value("transactions"):
        screen.add_field("unsigned", "--json prints the transactions")
    for text in (*(take_value("reasons") or ()), take_value("next")):
        screen.add_notice(None if text and text in refusal else text)


def _register_traded_token(screen: Screen) -> None:
    """A trade's plan has its token's names, so they need no look-up."""
    plan = screen.result
    addresses = [asset for side in ("asset_in", "asset_out") if ADDRESS.fullmatch(asset := plan.get(side, ""))]
    if len(addresses) == 1 and "route" in plan and "creator_text" in plan:
        names = {key: screen.take_value(key) for key in ("creator_text", "imitates")}
        screen.lookups.add_token({"token": addresses[0], **names})


def _add_expected_output(screen: Screen) -> None:
    amount, asset, slippage_bps = map(screen.take_value, ("amount_out", "asset_out", "slippage_bps"))
    if amount and amount != "0":
        expected = screen.shorten_sentence(f"{amount} {asset or 'tokens'}")
        slippage = slippage_bps is not None and f"slippage up to {format_bps(slippage_bps)}"
        screen.add_field("expected", join_phrases(expected, slippage))


def _add_costs(screen: Screen) -> None:
    fees, impact_bps, gas = map(screen.take_value, ("fees", "impact_bps", "max_gas_cost"))
    fees = fees or {}
    costs = (
        impact_bps is not None and f"price impact {format_bps(impact_bps)}",
        "pool_fee_bps" in fees and f"pool fee {format_compact(float(fees['pool_fee_bps']) / 100)}%",
        *(f"{label} {format_bps(fees[key])}" for key, label in _TAX_LABELS.items() if fees.get(key)),
    )
    screen.add_field("costs", join_phrases(*costs), "warning" if fees.get("snipe_tax_bps") else None)
    screen.add_field("gas", gas and f"up to {format_quantity(gas, 'ETH')}")
    if unused := screen.take_value("amount_unused"):
        screen.add_field("not spent", screen.shorten_sentence(f"{unused} {screen.result['asset_in']}"))
