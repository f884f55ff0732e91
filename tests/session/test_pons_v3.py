"""Calls the contract directly with the session key, against a V3 factory that may lie."""

import pytest

from fly.evm.abi import Function
from fly.evm.hashing import ZERO_ADDRESS, keccak
from fly.sandbox.deploy import DOLLAR, ETHER
from fly.session import owner
from fly.session.terms import Rule, cap
from tests.support import pons_v3
from tests.support.sessions import SessionHarness, replace_code, simulate_revert

ETH_CAP = cap(ZERO_ADDRESS, ETHER, 5 * ETHER)
AMOUNT = ETHER // 100


def launch_token(chain, **options):
    return chain.launch_token(chain.create_funded_key(), launchpad="pons-v3", **options)


@pytest.fixture
def sandbox(isolated_sandbox):
    return isolated_sandbox


@pytest.fixture(scope="module")
def session(isolated_chain):
    return SessionHarness(isolated_chain, max_impact_bps=100)


@pytest.mark.parametrize("is_token_first", [None, False, True], ids=["ETH", "USDG first", "USDG second"])
def test_a_first_buy_is_bounded_by_its_impact_and_pays_only_the_recorded_charges(
    isolated_chain, session, is_token_first
):
    chain = isolated_chain
    if is_token_first is None:
        token, pair = launch_token(chain, creator_tax_bps=333), "weth"
    else:
        creator = chain.create_funded_key()
        token, pair = pons_v3.launch_in_address_order(chain, creator, is_token_first, creator_tax_bps=333), "USDG"
    opening_tick = pons_v3.PONS_V3_OPENING_TICKS["ETH" if pair == "weth" else "USDG"]
    reserve = int(pons_v3.PONS_V3_SUPPLY * 1.0001**opening_tick)
    # 4.33% of the input is charges, so 2% of the virtual reserve has an impact of 1.88%.
    assert session.get_revert_error(token, "buy", reserve // 50) == ("ImpactAboveLimit", 188, 100)

    session.approve(token)
    balance = chain.get_balance(session.owner, pair)
    spent, bought = session.trade(token, "buy", reserve // 100, slippage_bps=0)
    assert (spent, bought) == (reserve // 100, chain.get_balance(session.owner, token))
    assert session.get_revert_error(token, "sell", bought + 1)[0] == "AboveBought"
    _, proceeds = session.trade(token, "sell", bought)
    assert chain.get_balance(session.owner, pair) == balance - spent + proceeds
    assert session.get_residual_balances(token) == {}


def test_a_price_that_was_moved_outside_the_range_does_not_count_as_impact(isolated_anvil):
    """A swap with a price limit does this for free in Uniswap's pool. The test writes its result to `slot0`."""
    chain, token = isolated_anvil, launch_token(isolated_anvil)
    session, manager = SessionHarness(chain, max_impact_bps=100), chain.addresses["pool_manager"]
    expected = session.quote_trade(token, "buy", AMOUNT)
    pool_id = pons_v3.compute_pool_id(chain.get_launch(token))
    slot, tick = "0x" + keccak(pool_id + (6).to_bytes(32)).hex(), 220_000
    root = int(1.0001 ** ((tick + 0.5) / 2) * 2**96)
    chain.rpc("anvil_setStorageAt", manager, slot, f"0x{tick << 160 | root:064x}")
    chain.rpc("evm_mine")
    assert chain.call_contract(chain.addresses["state_view"], Function("getSlot0(bytes32)", "uint160"), pool_id) == root
    assert session.get_revert_error(token, "buy", 4 * AMOUNT)[0] == "ImpactAboveLimit"
    assert session.trade(token, "buy", AMOUNT) == (AMOUNT, expected)


def test_a_buy_is_refused_while_the_snipe_tax_is_above_the_slippage(isolated_chain, session):
    token = launch_token(isolated_chain, skip_snipe_tax=False, creator_tax_bps=200)
    launched_at = isolated_chain.get_timestamp()
    for elapsed, tax_bps in ((1, 6600), (2, 3300)):
        name, measured_bps, _ = session.get_revert_error(
            token, "buy", AMOUNT, expected=ETHER, slippage_bps=300, at=launched_at + elapsed
        )
        assert name == "SnipeTaxAboveSlippage" and tax_bps - 1 <= measured_bps <= tax_bps
    assert session.get_revert_error(token, "buy", AMOUNT, at=launched_at + 3) is None


def test_only_a_pool_that_the_pinned_hook_confirms_gets_funds(sandbox):
    session, hook, weth = SessionHarness(sandbox), sandbox.addresses["pons_v3_hook"], sandbox.resolve_asset("weth")
    usdg, token = sandbox.resolve_asset("USDG"), launch_token(sandbox)
    usdg_token = launch_token(sandbox, pair="USDG")
    with pons_v3.use_lookalike_hook(sandbox) as lookalike_hook:
        lookalike_token = launch_token(sandbox)
    assert session.get_revert_error(lookalike_token, "buy", AMOUNT) == ("UnpinnedHook", lookalike_token, lookalike_hook)

    expected = session.quote_trade(token, "buy", AMOUNT)
    with pons_v3.use_lying_factory(sandbox) as factory:
        factory.set_hook(lookalike_token, hook)
        assert session.get_revert_error(lookalike_token, "buy", AMOUNT)[0] == "UnconfirmedPool"
        factory.set_record(token, curve=session.key, phase=0, pool_fee=3000, tick_spacing=60, creator_tax_bps=9000)
        assert session.quote_trade(token, "buy", AMOUNT) == expected
        factory.set_record(token, pair=usdg)
        assert session.get_revert_error(token, "buy", DOLLAR) == ("UnconfirmedPool", token, usdg)
        # That pool exists, but with the roles reversed.
        factory.set_record(usdg, copy_from=usdg_token, pair=usdg_token)
        factory.set_hook(usdg, hook)
        assert session.get_revert_error(usdg, "sell", DOLLAR) == ("UnconfirmedPool", usdg, usdg_token)
        factory.set_record(weth, copy_from=usdg_token)
        factory.set_hook(weth, hook)
        assert session.get_revert_error(weth, "sell", AMOUNT) == ("NotALaunch", weth)


def test_a_second_pool_on_the_pinned_hook_cannot_change_a_tokens_pair(sandbox):
    usdg, weth, token = sandbox.resolve_asset("USDG"), sandbox.resolve_asset("weth"), launch_token(sandbox)
    holder = SessionHarness(sandbox, approve=[token])
    _, bought = holder.trade(token, "buy", AMOUNT)
    rules = [ETH_CAP, cap(usdg, 1000 * DOLLAR, 1000 * DOLLAR), Rule(token, listed=True, max_price=10**22)]
    buyer = SessionHarness(sandbox, rules=rules, v3_pairs={token: ZERO_ADDRESS}, listed_only=True)
    with pons_v3.use_lying_factory(sandbox) as factory:
        factory.open_second_pool(token, "USDG")
        factory.set_record(token, pair=usdg)
        assert holder.get_revert_error(token, "sell", bought) == ("PairMismatch", token, usdg, weth)
        assert buyer.get_revert_error(token, "buy", DOLLAR) == ("PairMismatch", token, usdg, weth)
    assert buyer.get_revert_error(token, "buy", AMOUNT) is None

    floor = Rule(token, min_price=10**22)
    for v3_pairs, named_pair in ((None, ZERO_ADDRESS), ({token: usdg}, usdg)):
        step = owner.set_limits(holder.deployment, holder.address, holder.get_status().limits, [floor], v3_pairs)
        assert simulate_revert(sandbox, holder.owner, step.to, step.data) == ("PairMismatch", token, named_pair, weth)
    holder.set_limits(floor, v3_pairs={token: ZERO_ADDRESS})
    assert holder.get_revert_error(token, "sell", bought)[0] == "PriceBelowFloor"


def register_pool(chain, factory, token, pair, supply):
    """Makes the factory and the pinned hook both report `token` as a launch against `pair`."""
    hook = chain.addresses["pons_v3_hook"]
    chain.contracts.credit_asset(token, hook, supply)
    terms = (token, pair, 0, 200, 0, supply, chain.owner, 0, False, False, ZERO_ADDRESS, 0)
    chain.send_as_owner(pons_v3.FACTORY, "callAsFactory(address,bytes)", hook, pons_v3.OPEN_POOL(terms))
    factory.set_record(token, token=token, pair=pair, exists=True)
    factory.set_hook(token, hook)


def test_a_capped_asset_cannot_be_traded_as_a_launch(sandbox):
    usdg, weth = sandbox.resolve_asset("USDG"), sandbox.resolve_asset("weth")
    session = SessionHarness(sandbox, listed_only=True)
    with pons_v3.use_lying_factory(sandbox) as factory:
        register_pool(sandbox, factory, usdg, ZERO_ADDRESS, 1000 * DOLLAR)
        assert session.get_revert_error(usdg, "sell", DOLLAR) == ("PairMismatch", usdg, weth, ZERO_ADDRESS)


def test_a_launch_with_a_floor_cannot_be_spent_as_a_pair(sandbox):
    token, junk = launch_token(sandbox), launch_token(sandbox)
    rules = [ETH_CAP, cap(token, 10**24, 10**24)._replace(min_price=10**22)]
    session = SessionHarness(sandbox, rules=rules, v3_pairs={token: ZERO_ADDRESS})
    session.trade(token, "buy", AMOUNT)
    with pons_v3.use_lying_factory(sandbox) as factory:
        factory.open_second_pool(junk, token, opening_tick=0)
        factory.set_record(junk, pair=token)
        assert session.get_revert_error(junk, "buy", ETHER) == ("PairHasFloor", token)


def test_a_v2_record_takes_precedence(sandbox):
    session, token = SessionHarness(sandbox), sandbox.tokens["GLOW"]
    expected, v3_token = session.quote_trade(token, "buy", AMOUNT), launch_token(sandbox, pair="USDG")
    with pons_v3.use_lying_factory(sandbox) as factory:
        factory.set_record(token, copy_from=v3_token)
        factory.set_hook(token, sandbox.addresses["pons_v3_hook"])
        assert session.quote_trade(token, "buy", AMOUNT) == expected


@pytest.mark.parametrize("code", ["0x5f5ffd", "0x5f195f5260215ff3", "0xfe"], ids=["revert", "garbage", "all gas"])
def test_a_failing_v3_factory_does_not_affect_v2_trades_the_status_or_revocation(sandbox, code):
    v2_token, v3_token = sandbox.tokens["GLOW"], launch_token(sandbox)
    session = SessionHarness(sandbox, approve=[v2_token, v3_token])
    _, v3_bought = session.trade(v3_token, "buy", AMOUNT)
    with replace_code(sandbox, sandbox.addresses[pons_v3.FACTORY], code):
        session.trade(v2_token, "sell", session.trade(v2_token, "buy", AMOUNT)[1])
        assert session.get_revert_error(v3_token, "sell", v3_bought)
        position = session.get_status().tokens[v3_token]
        assert (position.bought, position.pair) == (v3_bought, ZERO_ADDRESS)
        session.send_as_owner(owner.revoke(session.address))
        assert session.get_status().state == "revoked"
