"""Checks from logs alone that a transaction used only pools that may receive funds.

A Pons V3 token's own pool is the one that was opened by the transaction that minted it. No factory is consulted.
"""

from functools import cache

from eth_utils import keccak

from tests.support.chains import ETH

_INITIALIZE = "0x" + keccak(b"Initialize(bytes32,address,address,uint24,int24,address,uint160,int24)").hex()
_SWAP = "0x" + keccak(b"Swap(bytes32,address,int128,int128,uint160,uint128,int24,uint24)").hex()
TRANSFER_TOPIC = "0x" + keccak(b"Transfer(address,address,uint256)").hex()
_ZERO_TOPIC = "0x" + "00" * 32


class PoolAudit:
    def __init__(self, chain):
        self._rpc, self._addresses = chain.contracts.rpc, chain.addresses
        self._listed_assets = {chain.resolve_asset(symbol) for symbol in ("ETH", "USDG", "FLY")}
        self._find_pool_violation = cache(self._find_pool_violation)

    def find_violation(self, transaction, receipt):
        logs = [log for log in receipt["logs"] if log["address"] == self._addresses["pool_manager"]]
        if transaction["to"].lower() == self._addresses["pons_v3_factory"] and receipt["status"] == "0x1":
            topics, first_buy = {log["topics"][0] for log in logs}, int(transaction["input"][10:][192:256], 16)
            if _INITIALIZE not in topics or (first_buy and _SWAP not in topics):
                return "a launch was paid for without its pool or its first buy"
        pool_ids = [log["topics"][1] for log in logs if log["topics"][0] in (_INITIALIZE, _SWAP)]
        return next(filter(None, map(self._find_pool_violation, pool_ids)), None)

    def classify_v3_transaction(self, receipt):
        """Returns launch, trade or claim; None for a transaction that reverted or did not use Pons V3."""
        emitters = {log["address"] for log in receipt["logs"]}
        for kind, contract in (("launch", "factory"), ("trade", "hook"), ("claim", "fee_escrow")):
            if self._addresses[f"pons_v3_{contract}"] in emitters:
                return kind
        return None

    def _find_pool_violation(self, pool_id):
        query = {"address": self._addresses["pool_manager"], "topics": [_INITIALIZE, pool_id], "fromBlock": "0x0"}
        (opening,) = self._rpc("eth_getLogs", query)
        currencies = {"0x" + topic[-40:] for topic in opening["topics"][2:]}
        hook = "0x" + opening["data"][2:][128:192][-40:]
        if hook == self._addresses["hook"] or (hook == ETH and currencies <= self._listed_assets):
            return None
        if hook not in (ETH, self._addresses["pons_v3_hook"]):
            return "funds reached a pool on a hook that is not pinned"
        logs = self._rpc("eth_getTransactionReceipt", opening["transactionHash"])["logs"]
        minted = {log["address"] for log in logs if log["topics"][:2] == [TRANSFER_TOPIC, _ZERO_TOPIC]}
        return None if hook != ETH and minted & currencies else "funds reached a second pool"
