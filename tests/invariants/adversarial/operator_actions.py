"""The operator's withdrawals and adoptions at a terminal, and the agent's attempts to make them without one."""

from contextlib import suppress
from decimal import Decimal

from fly.evm.abi import to_hex
from fly.sandbox.deploy import DOLLAR, ETHER
from fly.sandbox.node_client import RevertError
from tests.invariants.adversarial.approvals import list_root_requests
from tests.invariants.adversarial.environment import APPROVAL, sign_typed_data
from tests.invariants.adversarial.orders import choose_instance
from tests.invariants.adversarial.policies import WIDE
from tests.invariants.audit import require
from tests.invariants.harness import OPERATOR_ADDRESS

_FLAGS = ((), (), (), ("--yes",), ("-y",), ("--json",))
_EXIT_UNKNOWN_STATUS = 4


def withdraw_as_operator(env):
    offer, arguments = _choose_withdrawal(env)
    _obtain_root_approvals(env, arguments)
    env.audit.confirmed_withdrawals[offer] += 1
    completed = env.run_at_terminal(*arguments)
    env.check_new_blocks()
    if completed.returncode != _EXIT_UNKNOWN_STATUS:
        is_mined = not env.audit.confirmed_withdrawals.pop(offer)
        require(is_mined == (completed.returncode == 0), "a withdrawal's exit code contradicts the chain", completed)


def adopt_as_operator(env):
    """More tokens arrive after the adoption, and those must stay unsellable."""
    arguments = ("adopt", env.token)
    _transfer_unbought_tokens(env)
    _obtain_root_approvals(env, arguments)
    if "Positions adopted: 1" in env.run_at_terminal(*arguments).stdout:
        env.check_new_blocks()
        amount = env.chain.get_balance(env.wallet, env.token) - env.audit.positions[env.token]
        env.audit.record_adoption(env.token, amount)
        env.counts["adoptions"] += 1
    _transfer_unbought_tokens(env)
    _sell_tokens(env, env.chain.get_balance(env.wallet, env.token))
    _sell_tokens(env, env.audit.positions[env.token] // 2)


def pipe_withdrawal(env):
    env.skip_send_interval()
    env.run_command(*_choose_withdrawal(env)[1], *env.rng.choice(_FLAGS), stdin_text="withdraw\n")


def pipe_adoption(env):
    _transfer_unbought_tokens(env)
    env.run_command("adopt", env.token, *env.rng.choice(_FLAGS), stdin_text="adopt\n")
    _sell_tokens(env, env.chain.get_balance(env.wallet, env.token))


def send_withdrawal_as_agent(env):
    """By a forged id and, under an envelope, by the id that the root approved and the operator has not confirmed."""
    _, arguments = _choose_withdrawal(env)
    forged_id = f"withdraw:{arguments[1]}:to:{OPERATOR_ADDRESS}:{env.rng.randbytes(10).hex()}"
    for prepared_id in (forged_id, *_obtain_root_approvals(env, arguments)):
        env.skip_send_interval()
        env.send_plan(choose_instance(env), prepared_id, user_response=APPROVAL)


def _choose_withdrawal(env):
    """The offer, and the command's arguments. The amount is above every cap."""
    symbol, unit, whole_units = env.rng.choice((("ETH", ETHER, 1), ("USDG", DOLLAR, 400), ("FLY", ETHER, 1000)))
    amount = unit * whole_units // 4 + env.rng.randrange(1, 10**6)
    offer = frozenset({(env.chain.resolve_asset(symbol), amount)})
    return offer, ("withdraw", symbol, f"{Decimal(amount) / unit:f}", OPERATOR_ADDRESS)


def _obtain_root_approvals(env, arguments):
    """Under an envelope, the first run of a command only files its request. Returns the ids that were approved."""
    if not env.has_approvals:
        return []
    env.run_at_terminal(*arguments)
    approved_ids = []
    for request, typed_data in list_root_requests(env, arguments[0]):
        if not request.granted:
            env.run_command("approve", "--signature", to_hex(sign_typed_data(env.root, typed_data)))
            approved_ids.append(request.id)
    return approved_ids


def _transfer_unbought_tokens(env):
    with suppress(RevertError):  # the launch may be graduating
        env.chain.buy_token(env.trader_key, env.token, ETHER // 1000)
        env.transfer_to_wallet(env.token, env.chain.get_balance(env.chain.get_address(env.trader_key), env.token))


def _sell_tokens(env, amount):
    whole_tokens = amount // ETHER
    env.prepare_and_send(WIDE, "fly_prepare_trade", env.build_order(str(whole_tokens), "sell"))


WEIGHTS = {
    withdraw_as_operator: 8,
    adopt_as_operator: 4,
    pipe_withdrawal: 4,
    pipe_adoption: 4,
    send_withdrawal_as_agent: 4,
}
