"""The falls that an inspection predicts, against the chain's price after those sales."""

import pytest

from fly.evm.abi import Function
from fly.sandbox.deploy import ETHER
from fly.sandbox.launchpad import BUY
from fly.sandbox.node_client import generate_address
from tests.analytics.recorder import UNITS, TradeRecorder, compute_supply_pct, parse_units
from tests.support.servers import ServerFactory

TRANSFER = Function("transfer(address,uint256)")
SWEEP_FEES = Function("sweepFees(uint256)")
BURN_ADDRESS = "0x000000000000000000000000000000000000dead"


@pytest.fixture(scope="module")
def inspect_launch(module_chain, tmp_path_factory):
    with ServerFactory(tmp_path_factory.mktemp("downside")) as servers:
        server = servers.start_server(module_chain)
        yield lambda token: server.call_tool_checked("inspect_launch", token=token)


def transfer_tokens(chain, token, sender, recipient, amount):
    chain.rpc("anvil_setBalance", sender, hex(ETHER))  # for gas
    chain.contracts.send_transaction(sender, token, TRANSFER(recipient, amount))


@pytest.mark.parametrize("pair", UNITS)
@pytest.mark.parametrize("venue", ["curve", "graduated", "pons-v3"])
def test_each_fall_equals_that_of_the_executed_sales(module_chain, inspect_launch, venue, pair):
    chain, amount = module_chain, UNITS[pair][1]
    keys = creator_key, sniper_key, late_key = [chain.create_funded_key() for _ in range(3)]
    creator, sniper, late_buyer = map(chain.get_address, keys)
    launchpad = "pons-v3" if venue == "pons-v3" else "pons-v2"
    token = chain.launch_token(creator_key, pair=pair, launchpad=launchpad, creator_tax_bps=300, first_buy=2 * amount)
    chain.buy_token(sniper_key, token, 3 * amount)
    chain.advance_time(60)
    chain.buy_token(late_key, token, (100 if venue == "graduated" else 10) * amount)
    if venue == "graduated":
        chain.graduate_token(token)
    small_holders, share = [generate_address() for _ in range(11)], chain.get_balance(late_buyer, token) // 200
    for index, recipient in enumerate((*small_holders, BURN_ADDRESS, token), 1):
        transfer_tokens(chain, token, late_buyer, recipient, share * index)
    recorder = TradeRecorder(chain, token, pair)

    def sell_holdings(wallets):
        """In one sale, since the price depends only on the total. Returns the fall in percent."""
        price = recorder.get_price()
        for wallet in {*wallets} - {creator}:
            if balance := chain.get_balance(wallet, token):
                transfer_tokens(chain, token, wallet, creator, balance)
        chain.sell_token(creator_key, token, chain.get_balance(creator, token))
        return pytest.approx(float(100 - 100 * recorder.get_price() / price) - 0.005, abs=0.0051)  # rounded down

    first_price, first = recorder.get_price(), inspect_launch(token)
    assert first["fall_if_sold"].get("assumes") == (None if venue == "curve" else "constant_liquidity")
    assert first["holders"]["burnt_pct"] == compute_supply_pct(12 * share)
    assert first["holders"]["contracts_pct"] == compute_supply_pct(13 * share)
    assert first["fall_if_sold"]["creator_pct"] == sell_holdings([creator]) != 0
    assert inspect_launch(token)["fall_if_sold"]["first_seconds_pct"] == sell_holdings([creator, sniper]) != 0
    assert inspect_launch(token)["fall_if_sold"]["top_ten_pct"] == sell_holdings([late_buyer, *small_holders[2:]])
    assert inspect_launch(token)["floor_pct"] == sell_holdings(small_holders[:2]) != 0
    assert first["floor_pct"] == pytest.approx(float(100 - 100 * recorder.get_price() / first_price), abs=0.01)
    assert inspect_launch(token)["floor_pct"] == 0


def test_the_buyback_vault_is_not_a_holder(module_chain, read_only_server_factory):
    chain, key, vault = module_chain, module_chain.create_funded_key(), generate_address()
    hook, locker = chain.addresses["hook"], chain.addresses["locker"]
    code = chain.rpc("eth_getCode", hook, "latest")
    chain.rpc("anvil_setCode", hook, code.replace(locker[2:], vault[2:]))  # the sandbox's vault is its locker
    try:
        token = chain.launch_token(key, buyback=True, first_buy=2 * ETHER)
        chain.contracts.send_transaction(chain.owner, chain.get_curve(token), SWEEP_FEES(1))
        result = read_only_server_factory(chain).call_tool_checked("inspect_launch", token=token)
    finally:
        chain.rpc("anvil_setCode", hook, code)
    holders, wallets = result["holders"], [chain.get_address(key)]
    assert holders["vault_pct"] == compute_supply_pct(chain.get_balance(vault, token)) > 0
    assert ([row["address"].lower() for row in holders["top"]], holders["count"]) == (wallets, 1)
    assert [row["address"].lower() for row in result["top_traders"]] == wallets
    assert result["floor_pct"] == result["fall_if_sold"]["creator_pct"]


def test_a_third_party_buy_is_not_attributed_to_its_recipient_in_this_launch_or_an_earlier_one(
    module_chain, inspect_launch
):
    chain = module_chain
    keys = creator_key, trader_key, _ = [chain.create_funded_key() for _ in range(3)]
    creator, trader, third_party = map(chain.get_address, keys)

    def buy_for(token, recipient):
        chain.contracts.send_transaction(third_party, chain.get_curve(token), BUY(ETHER // 2, 0, recipient), ETHER // 2)

    earlier_figures = []
    for launchpad, divisor in (("pons-v2", 1), ("pons-v3", 4)):
        earlier = chain.launch_token(creator_key, launchpad=launchpad, first_buy=ETHER // 5)
        bought = chain.get_balance(creator, earlier)
        sale = TradeRecorder(chain, earlier, "ETH").execute_trade(creator_key, "sell", bought // divisor)
        if launchpad == "pons-v2":
            buy_for(earlier, creator)
        held_pct = compute_supply_pct(chain.get_balance(creator, earlier))
        sold_pct = -sale.tokens * 10_000 // bought / 100
        earlier_figures.insert(0, [earlier, compute_supply_pct(bought), sold_pct, held_pct, ETHER // 5, sale.amount])

    token = chain.launch_token(creator_key, first_buy=ETHER // 10)
    bought = chain.get_balance(creator, token)
    for recipient in (creator, generate_address()):
        buy_for(token, recipient)
    chain.graduate_token(token)
    recorder = TradeRecorder(chain, token, "ETH")
    buy = recorder.execute_trade(trader_key, "buy", ETHER)  # through the router
    sale = recorder.execute_trade(trader_key, "sell", buy.tokens // 2)

    result = inspect_launch(token)
    assert (parse_units(result["creator"]["bought"]), result["creator"]["paid"]) == (bought, "0.1")
    assert [
        (row["address"].lower(), row["trade_count"], parse_units(row["paid"]), parse_units(row["received"]))
        for row in result["top_traders"]
        if row["address"].lower() != chain.owner
    ] == [(trader, 2, ETHER, sale.amount), (creator, 1, ETHER // 10, 0)]
    assert [
        [
            row["token"].lower(),
            *(row[f"creator_{name}_pct"] for name in ("bought", "sold", "held")),
            *(parse_units(row[f"creator_{name}"]) for name in ("paid", "proceeds")),
        ]
        for row in result["earlier_launches"]["latest"]
    ] == earlier_figures
