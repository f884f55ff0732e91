"""The screen of `fly inspect`."""

from fly.cli.grid import Column
from fly.cli.numbers import format_age, format_compact, format_percent
from fly.cli.screens.launches import add_market_fields
from fly.cli.screens.phrases import describe_state, format_bps, format_count, format_quantity, join_phrases
from fly.cli.screens.screen import Row, Screen
from fly.cli.symbols import SYMBOL_COLUMN

_SELLER_GROUPS = {"creator_pct": "the creator", "first_seconds_pct": "the first buyers", "top_ten_pct": "the top ten"}


def build_inspection(screen: Screen) -> None:
    add_market_fields(screen)
    _add_costs(screen)
    _add_downside(screen)
    _add_creator(screen)
    _add_buyer_groups(screen)
    holders, earlier, collisions = map(screen.take_value, ("holders", "earlier_launches", "same_name"))
    shares = (
        f"{key.removesuffix('_pct')} {format_percent(share)}"
        for key, share in holders.items()
        if key.endswith("_pct") and share
    )
    screen.add_field("supply", join_phrases(format_count(holders["count"], "holder"), *shares))
    states = (f"{count} {state}" for state, count in earlier["states"].items())
    count = ("over " if earlier.get("has_more") else "") + format_count(earlier["count"], "launch")
    screen.add_field("earlier", join_phrases(f"{count} by this creator", *states))
    if not earlier["complete"]:
        screen.add_notice("Incomplete: the creator may have more launches.")
    same_name = f"{collisions['earlier']} earlier and {collisions['later']} later launches"
    screen.add_field("same name", same_name, "warning" if collisions["earlier"] else None)
    screen.symbols.add_launches([*earlier["latest"], *collisions["oldest"]])
    _add_wallet_grids(screen, holders["top"], screen.take_value("top_traders") or [])
    _add_earlier_launches(screen, earlier["latest"])
    screen.add_grid(
        [Column("SAME NAME"), SYMBOL_COLUMN, Column("NAME*", min_width=10)],
        [
            [row["id"], screen.symbols.create_cell(row), row["creator_text"]["name"] or ""]
            for row in collisions["oldest"]
        ],
    )


def _add_costs(screen: Screen) -> None:
    taxes, trip, pair = screen.take_value("taxes"), screen.take_value("round_trip"), screen.result["pair"]
    rates = (
        taxes["curve_fee_bps"] is not None and f"curve fee {format_bps(taxes['curve_fee_bps'])}",
        f"pool fee {format_bps(taxes['pool_fee_bps'])}",
        f"creator tax {format_bps(taxes['creator_tax_bps'])}",
        f"snipe tax {format_bps(taxes['snipe_tax_bps'])}",
    )
    screen.add_field("each trade", join_phrases(*rates))
    if "no_trade" in trip:
        screen.add_field("round trip", f"not possible: {trip['reason']}", "warning")
    else:
        screen.add_field("round trip", f"costs {format_bps(trip['cost_bps'])} of {format_quantity(trip['paid'], pair)}")


def _add_downside(screen: Screen) -> None:
    falls = screen.take_value("fall_if_sold")
    groups = (f"{group} {format_percent(falls[key])}" for key, group in _SELLER_GROUPS.items())
    assumption = falls.get("assumes") and f"assuming {falls['assumes'].replace('_', ' ')}"
    everyone = f"all holders {format_percent(screen.take_value('floor_pct'))}"
    screen.add_field("fall if sold", join_phrases(everyone, *groups, assumption))


def _add_creator(screen: Screen) -> None:
    creator, pair = screen.take_value("creator"), screen.result["pair"]
    screen.add_field("creator", creator["address"])
    activity = (
        f"holds {format_percent(creator['share_pct'])}",
        f"bought {format_compact(creator['bought'])} for {format_quantity(creator['paid'], pair)}",
        f"sold {format_compact(creator['sold'])} for {format_quantity(creator['proceeds'], pair)}",
        f"moved out {format_compact(creator['moved_out'])}",
    )
    screen.add_field("", join_phrases(*activity))
    screen.add_field("fees go to", creator["fee_recipient"] if creator["fee_recipient"] != creator["address"] else None)
    _add_unverified_notice(screen, creator)


def _add_buyer_groups(screen: Screen) -> None:
    first, bundled = screen.take_value("first_seconds"), screen.take_value("same_block")
    screen.add_field(f"first {first['seconds']}s" if first else "first buyers", _describe_buyers(first))
    blocks = (
        bundled
        and bundled["blocks"]
        and f"{format_count(bundled['blocks'], 'block')} with up to {bundled['most_wallets_in_one']} wallets"
    )
    screen.add_field("same block", join_phrases(_describe_buyers(bundled), blocks))


def _describe_buyers(group: Row | None) -> str:
    if not (group and group["wallets"]):
        return "no buys" if group else "unknown"
    buyers = f"{format_count(group['buyers'], 'buyer')} ({format_count(group['wallets'], 'wallet')})"
    return f"{buyers} bought {format_percent(group['bought_pct'])}, now {format_percent(group['held_now_pct'])}"


def _add_wallet_grids(screen: Screen, holders: list[Row], traders: list[Row]) -> None:
    def format_role(row: Row) -> str:
        return "creator" if row.get("is_creator") else ""

    screen.add_grid(
        [Column("TOP HOLDERS"), Column("SHARE", True), Column("TOKENS", True), Column("")],
        [
            [row["address"], format_percent(row["share_pct"]), format_compact(row["amount"]), format_role(row)]
            for row in holders
        ],
    )
    heading = f"TOP TRADERS, IN {screen.result['pair']}"
    numbers = (Column("TRADES", True, 1), Column("PAID", True), Column("RECEIVED", True), Column("SHARE", True, 2))
    screen.add_grid(
        [Column(heading, min_width=42), *numbers, Column("")],
        [
            [
                *(row["address"], *(format_compact(row[key]) for key in ("trade_count", "paid", "received"))),
                *(format_percent(row["share_pct"]), format_role(row)),
            ]
            for row in traders
        ],
    )
    for row in traders:
        _add_unverified_notice(screen, row)


def _add_earlier_launches(screen: Screen, launches: list[Row]) -> None:
    share_keys = ("creator_bought_pct", "creator_sold_pct", "creator_held_pct")
    columns = [
        *(Column("EARLIER"), SYMBOL_COLUMN, Column("AGE", True), Column("STATE")),
        Column(f"MCAP {screen.lookups.stable_label}", True, 2),
        *(Column("CREATOR BOUGHT", True), Column("SOLD", True), Column("HOLDS", True, 3)),
        *(Column("PAID", True, 1), Column("RECEIVED", True, 1)),
    ]
    rows = [
        [
            *(row["id"], screen.symbols.create_cell(row), format_age(row["age_s"]), describe_state(row)),
            *(format_compact(row.get("market_cap_usdg")), *(format_percent(row[key]) for key in share_keys)),
            *(format_quantity(row[key], row["pair"]) for key in ("creator_paid", "creator_proceeds")),
        ]
        for row in launches
    ]
    screen.add_grid(columns, rows)


def _add_unverified_notice(screen: Screen, wallet: Row) -> None:
    if count := wallet.get("unverified_buys"):
        screen.add_notice(f"A third party may have paid for {format_count(count, 'buy')} of {wallet['address']}.")
