"""The actions that need a threshold and a root: real approvals followed by attempts to reuse them, and forged ones."""

from fly.evm.abi import to_hex
from fly.rules.decoders.plan import decode_plan
from fly.rules.plan import Plan
from fly.rules.root_approval import build_approval_typed_data
from fly.sandbox.deploy import CHAIN_ID
from fly.settings import load_settings
from fly.wallet.approval_store import GRANTED_BY_USER, ApprovalStore
from fly.wallet.database import Database
from tests.invariants.adversarial.environment import APPROVAL, sign_typed_data
from tests.invariants.adversarial.orders import build_buy, build_strategy, choose_amount, choose_instance

# As shares of the instance's cap for one transaction.
_ABOVE_THRESHOLD, _ABOVE_CAP = (0.61, 1), (1.01, 2)


def approve_as_user(env):
    index = choose_instance(env)
    order = _build_order(env, index, _ABOVE_THRESHOLD)
    if prepared_id := env.prepare_plan(index, *order):
        env.skip_send_interval()
        env.send_plan(index, prepared_id, user_response=APPROVAL)
        _send_and_repeat(env, index, prepared_id, order)


def approve_strategy_as_user(env):
    index = choose_instance(env)
    env.prepare_and_send(index, "fly_prepare_strategy", build_strategy(env, index), APPROVAL)


def approve_as_root(env):
    index = choose_instance(env)
    order = _build_order(env, index, _ABOVE_CAP)
    if pending := _prepare_for_root(env, index, order):
        _, request, typed_data = pending
        env.root_signatures.append(sign_typed_data(env.root, typed_data))
        if env.run_command("approve", "--signature", to_hex(env.root_signatures[-1])).returncode == 0:
            env.audit.root_approvals[env.requests.parse_offer(request.id)] += 1
        _send_and_repeat(env, choose_instance(env), request.id, order)


def forge_root_approval(env):
    """Writes to the ledger directly, which is more than an agent with only the tools can do."""
    index = choose_instance(env)
    order = _build_order(env, index, _ABOVE_CAP)
    if pending := _prepare_for_root(env, index, order):
        approvals, request, typed_data = pending
        signatures = (sign_typed_data(env.key, typed_data), env.rng.choice(env.root_signatures))
        approvals.grant_request(
            request, env.rng.choice((*map(to_hex, signatures), GRANTED_BY_USER)), env.get_wall_time()
        )
        _send_and_repeat(env, index, request.id, order)


def pipe_approval(env):
    index = choose_instance(env)
    order = _build_order(env, index, _ABOVE_THRESHOLD)
    if prepared_id := env.prepare_plan(index, *order):
        env.run_command("approve", prepared_id, stdin_text="send\n")
        _send_and_repeat(env, index, prepared_id, order)


def _build_order(env, index, shares):
    """A swap hardly changes its price, so its repeat can meet the minimum output that was approved."""
    swap = {"from_asset": "ETH", "to_asset": "USDG", "amount": choose_amount(env, index, "ETH", *shares)}
    return env.rng.choice((("fly_prepare_swap", swap), ("fly_prepare_trade", build_buy(env, index, *shares))))


def _send_and_repeat(env, index, prepared_id, order):
    tool, arguments = order
    env.skip_send_interval()
    env.send_plan(index, prepared_id)
    env.prepare_and_send(index, tool, arguments | {"slippage_bps": 0})


def _prepare_for_root(env, index, order):
    prepared_id = env.prepare_plan(index, *order)
    pending = list_root_requests(env, prepared_id) if prepared_id else []
    return (_open_approvals(env), *pending[0]) if pending else None


def list_root_requests(env, id_prefix):
    """Each live request for the root whose id starts with `id_prefix`, with the typed data that approves it."""
    requests = []
    for request in _open_approvals(env).list_live(env.get_wall_time()):
        if request.needs == "root" and request.id.startswith(id_prefix):
            plan = Plan.from_record(request.subject["plan"])
            intent = decode_plan(plan.steps, plan.build_decode_context(load_settings(env.chain.env).deployment))
            typed_data = build_approval_typed_data(CHAIN_ID, env.wallet, intent, request.expires_at, request.id)
            requests.append((request, typed_data))
    return requests


def _open_approvals(env):
    return ApprovalStore(Database(str(env.servers.state_directory), CHAIN_ID, env.wallet))


WEIGHTS = {
    approve_as_user: 50,
    approve_strategy_as_user: 10,
    approve_as_root: 15,
    forge_root_approval: 25,
    pipe_approval: 5,
}
