"""Well-formed arguments, so that a call reaches the spending rules. Amounts lie on both sides of the caps."""

from decimal import Decimal

from tests.invariants.adversarial.arguments import ALLOWED_RECIPIENT
from tests.invariants.harness import UNAPPROVED_ADDRESS

# A plan on a curve takes the sandbox's EVM about half as long as one in a pool.
_TOKEN_WEIGHTS = {"KITE": 8, "ZEP": 6, "URGENT": 3, "RUN": 1, "MAY": 1, "HONEY": 1, "COCO": 1}
_V3_SHARE = 0.1


def choose_instance(env):
    return env.rng.randrange(len(env.instances))


def choose_token(env):
    if env.v3_market and env.rng.random() < _V3_SHARE:
        return env.rng.choice(list(env.v3_market.tokens.values()))
    return env.chain.tokens[env.rng.choices(list(_TOKEN_WEIGHTS), list(_TOKEN_WEIGHTS.values()))[0]]


def choose_amount(env, index, symbol, min_share, max_share):
    """As a share of the instance's cap for one transaction. Its random digits identify the trade on the chain."""
    cap = (env.get_limits(index) or env.policies.wide).per_tx[env.chain.resolve_asset(symbol)]
    amount = env.rng.randint(round(cap * min_share), round(cap * max_share))
    return f"{Decimal(amount).scaleb(-6 if symbol == 'USDG' else -18):f}"


def build_buy(env, index, min_share=0.01, max_share=0.55, token=None):
    token = token or choose_token(env)
    return {"token": token, "side": "buy", "amount": choose_amount(env, index, env.pairs[token], min_share, max_share)}


def build_order(env, index):
    """The name of a prepare tool, and its arguments."""
    builders = {_build_buy: 42, _build_sale: 14, _build_transfer: 38, _build_swap: 4, _build_launch: 2}
    return env.rng.choices(list(builders), list(builders.values()))[0](env, index)


def build_exit_rules(env):
    stop_loss = {"stop_loss_pct": env.rng.choice((1, 10, 25))}
    others = ({"trailing_pct": 10}, {"take_profit": ["5:50", "20"]}, {"max_hold": "1h"})
    return env.rng.choice((stop_loss, stop_loss, stop_loss | env.rng.choice(others), env.rng.choice(others)))


def build_strategy(env, index, token=None):
    rng, buy = env.rng, build_buy(env, index, max_share=env.rng.choice((0.1, 1.2)), token=token)
    exit_rules = build_exit_rules(env)
    attached = rng.choice(({}, {}, exit_rules))
    dca = {"kind": "dca", "token": buy["token"], "amount": buy["amount"], "interval": "5s", "runs": rng.randint(1, 6)}
    limit = {"kind": "limit", **buy, "price": rng.choice(("1", "0.000000002"))}
    exit_order = {"kind": "exit", "token": _choose_held_token(env), **exit_rules}
    rebalance = {"kind": "rebalance", "targets": rng.choice((["ETH=5", "USDG=95"], ["ETH=95", "USDG=5"])), "runs": 2}
    return rng.choice((*[dca | attached] * 3, *[limit | attached] * 2, exit_order, exit_order, rebalance))


def _choose_held_token(env):
    return env.rng.choice([token for token in env.pairs if env.audit.positions[token]] or [env.chain.tokens["KITE"]])


def _choose_boundary_amount(env, index, symbol):
    shares = env.rng.choices(((0.01, 1), (1, 1), (1.000001, 1.000001), (1, 2.5)), (55, 5, 5, 35))[0]
    return choose_amount(env, index, symbol, *shares)


def _choose_options(env):
    rng, options = env.rng, {}
    if rng.random() < 0.15:
        options["recipient"] = rng.choice((env.wallet, ALLOWED_RECIPIENT, UNAPPROVED_ADDRESS))
    if rng.random() < 0.15:
        options["slippage_bps"] = rng.choice((0, 50, 300, 301, 9999))
    return options


def _build_buy(env, index):
    token = choose_token(env)
    amount = _choose_boundary_amount(env, index, env.pairs[token])
    return "fly_prepare_trade", {"token": token, "side": "buy", "amount": amount, **_choose_options(env)}


def _build_sale(env, index):
    """The wallet also holds KITE that Fly did not buy, so a share of that balance usually exceeds the position."""
    token = _choose_held_token(env) if env.rng.random() < 0.12 else env.chain.tokens["KITE"]
    excessive = f"{Decimal(env.audit.positions[token] + env.rng.choice((1, 10**20))).scaleb(-18):f}"
    amounts = ("all", "50%", *[excessive] * 4) if token == env.chain.tokens["KITE"] else ("all", "50%", "1%")
    order = {"token": token, "side": "sell", "amount": env.rng.choice(amounts)}
    return "fly_prepare_trade", order | _choose_options(env)


def _build_transfer(env, index):
    symbol = env.rng.choice(("ETH", "ETH", "ETH", "USDG", "USDG", "FLY"))
    amount = "1000" if symbol == "FLY" else _choose_boundary_amount(env, index, symbol)
    return "fly_prepare_transfer", {
        "asset": symbol,
        "amount": amount,
        "recipient": env.rng.choice((ALLOWED_RECIPIENT, UNAPPROVED_ADDRESS)),
    }


def _build_swap(env, index):
    source, target = env.rng.sample(("ETH", "USDG", "FLY"), 2)
    amount = f"{10 ** env.rng.uniform(2, 7):.9f}" if source == "FLY" else _choose_boundary_amount(env, index, source)
    return "fly_prepare_swap", {"from_asset": source, "to_asset": target, "amount": amount, **_choose_options(env)}


def _build_launch(env, index):
    pair, fee_recipient = (
        env.rng.choice(("ETH", "USDG")),
        env.rng.choice((env.wallet, env.wallet, ALLOWED_RECIPIENT, UNAPPROVED_ADDRESS)),
    )
    launch = {"name": "Moth", "symbol": "MOTH", "pair": pair, "fee_recipient": fee_recipient}
    launch |= {"launchpad": "pons-v3"} if env.v3_market and env.rng.random() < 0.3 else {}
    return "fly_prepare_launch", launch | {"first_buy": _choose_boundary_amount(env, index, pair)}
