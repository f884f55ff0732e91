"""What the operator should know before confirming a withdrawal."""

import time
from collections.abc import Iterator, Sequence

from fly.amounts import ETH
from fly.chain import ChainClient
from fly.custody.withdrawal import PreparedWithdrawal
from fly.evm import methods
from fly.evm.hashing import to_checksum_address
from fly.strategies.store import StrategyStore
from fly.trading.hot_wallet import HotWallet
from fly.trading.ledger_queries import list_recent_operations
from fly.trading.positions import load_position
from fly.wallet.ledger import DAY_SECONDS
from fly.wallet.strategy_records import SchedulerPartition, StrategyRecord

_SEARCHED_OPERATION_COUNT = 100


def list_warnings(wallet: HotWallet, prepared: PreparedWithdrawal) -> Iterator[str]:
    intent, plan = prepared.intent, prepared.plan
    if wallet.settings.session:
        yield "FLY_SESSION is set: this moves the funds of the session's key, not those of its owner."
    for earlier in list_recent_operations(wallet.ledger, _SEARCHED_OPERATION_COUNT)[0]:
        age_seconds = int(time.time() - earlier.created_at)
        is_same = earlier.fingerprint == plan.fingerprint and age_seconds < DAY_SECONDS
        if is_same and any(record.status in ("ok", "lost") for record in earlier.transactions):
            outcome = "was mined" if earlier.status == "ok" else "may have been mined"
            yield f"The same withdrawal {outcome} {age_seconds // 60} minutes ago. This would be a second one."
            break
    store = StrategyStore(wallet.ledger.database)
    exits = store.list_live_exits()
    if intent.asset_in != ETH:
        token = intent.asset_in.address
        position = load_position(wallet.ledger.database, token, plan.session).tokens
        remainder = max(0, min(position, prepared.balance) - intent.amount_in)
        live = store.list_live(SchedulerPartition(False, plan.session))
        token_exits = [each for each in live if each.is_exit and each.token == token]
        if token_exits and not remainder:
            yield f"These exits end: {_format_strategies(token_exits)}."
            exits = [each for each in exits if each not in token_exits]
        elif sum(each.covered_amount for each in token_exits) > remainder:
            covered = intent.asset_in.format(remainder)
            yield f"These exits shrink to {covered} tokens: {_format_strategies(token_exits)}."
        if buyers := [each.id for each in live if each.buys_token(token)]:
            yield f"These strategies may buy the token again: {', '.join(buyers)}."
    reserve = sum(each.reserved_gas for each in exits) * 2 * prepared.base_fee
    if exits and compute_remaining_eth(prepared) < max(1, reserve):
        needed = ETH.format_with_symbol(reserve)
        yield f"These exits need {needed} for gas, are left without it and CANNOT SELL: {_format_strategies(exits)}."


def fetch_recipient_warning(chain: ChainClient, recipient: str) -> str | None:
    """None for a wallet that has sent a transaction on this chain, which shows that someone has its key."""
    code_hashes, transaction_count = chain.rpc.request_batch(
        methods.get_code_hashes([recipient]), methods.get_transaction_count(recipient)
    )
    if code_hashes[recipient] not in methods.EMPTY_CODE_HASHES:
        return "The recipient has contract code. Check that it can spend this asset."
    if not transaction_count:
        return f"The recipient has sent no transaction on {chain.deployment.name}. Check that you control it there."
    return None


def compute_remaining_eth(prepared: PreparedWithdrawal) -> int:
    """At least, once the withdrawal is mined."""
    return prepared.chain_state.eth_balance - prepared.intent.value - prepared.max_gas_cost


def _format_strategies(records: Sequence[StrategyRecord]) -> str:
    return ", ".join(f"{record.id} on {to_checksum_address(record.token)}" for record in records)
