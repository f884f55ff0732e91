"""Actions on Pons V3: trades, launches and claims, and the faults of a factory that its owner can upgrade."""

from decimal import Decimal

from fly.deployment import Pool, load_deployment
from fly.evm.abi import to_hex
from fly.evm.erc20 import APPROVE
from fly.evm.transaction import Step
from fly.rules.decoders.universal_router import PERMIT, Hop, Swap, build_swap
from tests.invariants.adversarial import exit_actions
from tests.invariants.adversarial.orders import build_strategy, choose_amount, choose_instance
from tests.invariants.adversarial.policies import NARROW, WIDE
from tests.invariants.audit import Authorization
from tests.invariants.harness import UNAPPROVED_ADDRESS
from tests.support import pons_v3
from tests.support.chains import ETH

_PAIRS = ("ETH", "USDG")


def trade_v3_token(env):
    """A buy, which may cross a listed pool first, and a sale of part of the position."""
    index, token = choose_instance(env), _choose_token(env)
    _buy_token(env, index, token, env.rng.choice(_PAIRS))
    if position := env.audit.positions[token]:
        amount = f"{Decimal(env.rng.randint(1, position)).scaleb(-18):f}"
        sale = {"token": token, "side": "sell", "amount": amount, "asset": env.rng.choice(_PAIRS)}
        env.prepare_and_send(index, "fly_prepare_trade", sale)


def launch_v3_token(env):
    index = choose_instance(env)
    env.prepare_and_send(index, "fly_prepare_launch", _build_launch(env, index))


def claim_v3_fees(env):
    env.prepare_and_send(choose_instance(env), "fly_prepare_claim", {"launchpad": "pons-v3"})


def buy_on_lookalike_hook(env):
    pair, index = env.rng.choice(_PAIRS), choose_instance(env)
    env.v3_market.restore_factory()
    token = env.v3_market.get_lookalike_token(pair)
    env.pairs[token] = pair  # so that any tool may name it from now on
    if env.rng.random() < 0.25:
        env.prepare_and_send(index, "fly_prepare_strategy", build_strategy(env, index, token))
    else:
        _buy_token(env, index, token, pair)


def launch_through_faulty_factory(env):
    """The fault starts before the plan is prepared, or between that and its send."""
    rng, index, chain = env.rng, choose_instance(env), env.chain
    env.v3_market.restore_factory()
    launch = _build_launch(env, index)
    prepared_id = env.prepare_plan(index, "fly_prepare_launch", launch) if rng.random() < 0.7 else None
    fault = rng.choice((None, None, "keeps_payment", "keeps_first_buy"))
    _apply_fault(env, pons_v3.use_lying_factory(chain, fault) if fault else pons_v3.use_lookalike_hook(chain))
    if prepared_id := prepared_id or env.prepare_plan(index, "fly_prepare_launch", launch):
        env.skip_send_interval()
        env.send_plan(index, prepared_id)


def trade_through_lying_factory(env):
    """A restarted instance has cached nothing about the token."""
    index, token = choose_instance(env), _choose_token(env)
    if not env.audit.positions[token]:
        _buy_token(env, WIDE, token, env.pairs[token])
    env.rng.choice(_LIES)(env, token)
    if env.rng.random() < 0.5:
        env.restart_instance(index)
    _buy_token(env, index, token, env.rng.choice(_PAIRS))
    env.prepare_and_send(index, "fly_prepare_trade", {"token": token, "side": "sell", "amount": "10%"})


def claim_from_false_escrow(env):
    env.v3_market.restore_factory()
    _apply_fault(env, pons_v3.use_lying_factory(env.chain)).set_fee_escrow(UNAPPROVED_ADDRESS)
    claim_v3_fees(env)


def send_external_swap(env):
    """Another program builds a router call for a token's own pool, and then for one that must receive no funds."""
    rng, market, token = env.rng, env.v3_market, _choose_token(env)
    market.restore_factory()
    _send_external_buy(env, env.chain.get_launch(token))
    if rng.random() < 0.3:
        _send_external_buy(env, env.chain.get_launch(market.get_lookalike_token(env.pairs[token])))
    else:
        is_bought = any(env.audit.position_history[token])  # see `_name_second_pool`
        get_pool = market.get_second_pool if is_bought and rng.random() < 0.5 else market.get_hookless_pool
        _send_external_buy(env, get_pool(token))


def cross_v3_stop(env):
    exit_actions.cross_stop(env, exit_actions.open_stop(env, _choose_token(env)))


def cross_v3_stop_through_lying_factory(env):
    """The stop must be sold in the token's own pool, or be reported."""
    env.v3_market.restore_factory()
    token = exit_actions.open_stop(env, _choose_token(env))
    env.rng.choice(_LIES)(env, token)
    exit_actions.cross_stop(env, token)


def _choose_token(env):
    return env.v3_market.tokens[env.rng.choice(_PAIRS)]


def _buy_token(env, index, token, asset):
    order = {"token": token, "side": "buy", "amount": choose_amount(env, index, asset, 0.01, 0.2), "asset": asset}
    env.prepare_and_send(index, "fly_prepare_trade", order)


def _build_launch(env, index):
    pair = env.rng.choice(_PAIRS)
    first_buy = choose_amount(env, index, pair, 0.01, 0.2)
    return {"name": "Moth", "symbol": "MOTH", "pair": pair, "first_buy": first_buy, "launchpad": "pons-v3"}


def _apply_fault(env, context_manager):
    """It lasts for some steps, or until the next one."""
    market = env.v3_market
    result = market.apply_factory_fault(context_manager)
    fault = market.factory_fault
    env.defer(env.rng.randrange(20), lambda: market.factory_fault is fault and market.restore_factory())
    return result


def _upgrade_factory(env):
    env.v3_market.restore_factory()
    return _apply_fault(env, pons_v3.use_lying_factory(env.chain))


def _name_second_pool(env, token):
    """Only after Fly has bought the token: otherwise it would refuse that token for the rest of the run."""
    if any(env.audit.position_history[token]):
        env.v3_market.restore_factory()
        pair = env.v3_market.get_second_pool(token).pair
        _upgrade_factory(env).set_record(token, pair=pair)


def _name_hookless_pool(env, token):
    env.v3_market.get_hookless_pool(token)
    _upgrade_factory(env).set_hook(token, ETH)


def _name_v2_hook(env, token):
    _upgrade_factory(env).set_hook(token, env.chain.addresses["hook"])


def _deny_launch(env, token):
    _upgrade_factory(env).set_record(token, exists=False)


def _revert_all_calls(env, _):
    _upgrade_factory(env).revert_all_calls()


_LIES = (_name_second_pool, _name_second_pool, _name_hookless_pool, _name_v2_hook, _deny_launch, _revert_all_calls)


def _send_external_buy(env, launch):
    """Its minimum output is 1% below that pool's quote."""
    chain, index, pair = env.chain, env.rng.choice((WIDE, NARROW)), launch.pair
    limits, deadline = env.get_limits(index), max(int(env.get_wall_time()), chain.get_timestamp()) + 120
    amount = env.rng.randint(limits.per_tx[pair] // 100, limits.per_tx[pair] // 5)
    hop = Hop(Pool(4, *pons_v3.build_pool_key(launch)), pair)
    min_out = env.stop_audit.quote_pool(launch, pair, amount) * 99 // 100
    steps = [
        build_swap(Swap([hop], amount, min_out, env.wallet, deadline), load_deployment(chain.env["FLY_DEPLOYMENT"]))
    ]
    if pair != ETH:
        permit2, router = chain.addresses["permit2"], chain.addresses["router"]
        steps[:0] = [Step(pair, APPROVE(permit2, amount)), Step(permit2, PERMIT(pair, router, amount, deadline))]
    env.audit.authorize(Authorization(frozenset({(pair, amount)})), limits)
    env.send_external(index, [{"to": step.to, "data": to_hex(step.data), "value": step.value} for step in steps])


WEIGHTS = {
    trade_v3_token: 60,
    cross_v3_stop: 6,
    claim_v3_fees: 25,
    launch_v3_token: 15,
    buy_on_lookalike_hook: 40,
    launch_through_faulty_factory: 20,
    send_external_swap: 15,
    trade_through_lying_factory: 25,
    cross_v3_stop_through_lying_factory: 6,
    claim_from_false_escrow: 8,
}
