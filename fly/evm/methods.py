"""The node's standard methods, each as a request with a typed result."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from fly.evm.abi import Log, from_hex, to_hex
from fly.evm.rpc import RpcError, RpcRequest


class Block(NamedTuple):
    number: int
    timestamp: int
    base_fee: int
    hash: str


class Receipt(NamedTuple):
    succeeded: bool
    block: int
    gas_cost: int
    logs: list[Log]
    block_hash: str
    sender: str
    target: str  # empty for a contract's creation


def parse_quantity(text: str) -> int:
    number = int(text, 16)
    if not 0 <= number < 2**256:
        raise ValueError("the quantity is outside the uint256 range")
    return number


def parse_int62(text: str) -> int:
    """For a block number, a timestamp or a nonce, which are stored as SQLite integers."""
    number = parse_quantity(text)
    if number >= 2**62:
        raise ValueError("the quantity is not below 2**62")
    return number


def format_block_tag(number: int | str) -> str:
    return number if isinstance(number, str) else hex(number)


def _ignore_error(_: RpcError) -> None:
    return None


def get_chain_id() -> RpcRequest[int]:
    return RpcRequest("eth_chainId", [], parse_quantity)


def get_block(number: int | str = "latest") -> RpcRequest[Block]:
    def parse(result: dict[str, str]) -> Block:
        return Block(
            parse_int62(result["number"]),
            parse_int62(result["timestamp"]),
            parse_quantity(result["baseFeePerGas"]),
            result["hash"],
        )

    return RpcRequest("eth_getBlockByNumber", [format_block_tag(number), False], parse)


def get_block_hash(number: int) -> RpcRequest[str | None]:
    """None where the node does not have the block."""
    return RpcRequest(
        "eth_getBlockByNumber", [hex(number), False], lambda result: result and result["hash"].lower(), _ignore_error
    )


def get_balance(address: str) -> RpcRequest[int]:
    return RpcRequest("eth_getBalance", [address, "latest"], parse_quantity)


def get_transaction_count(address: str, number: int | str = "latest") -> RpcRequest[int]:
    return RpcRequest("eth_getTransactionCount", [address, format_block_tag(number)], parse_int62)


def estimate_gas(call: dict[str, str]) -> RpcRequest[int | None]:
    """None where the node answers with an error, as it does for a call that reverts."""
    return RpcRequest("eth_estimateGas", [call], parse_quantity, _ignore_error)


def send_raw_transaction(raw: bytes) -> RpcRequest[None]:
    # The returned hash is not trusted; Fly computes its own.
    return RpcRequest("eth_sendRawTransaction", [to_hex(raw)], lambda _: None, is_idempotent=False)


def get_receipt(tx_hash: str) -> RpcRequest[Receipt | None]:
    """None until mined. An error ("indexing in progress") or another transaction's receipt also gives None."""
    return RpcRequest(
        "eth_getTransactionReceipt", [tx_hash], lambda result: _parse_receipt(tx_hash, result), _ignore_error
    )


def get_receipt_from_block(number: int, tx_hash: str) -> RpcRequest[Receipt | None]:
    """For a node that has pruned its index of transaction hashes. None where it cannot serve the block's receipts."""

    def parse(receipts: list[dict[str, Any]] | None) -> Receipt | None:
        return next(filter(None, (_parse_receipt(tx_hash, result) for result in receipts or ())), None)

    return RpcRequest("eth_getBlockReceipts", [hex(number)], parse, _ignore_error)


def _parse_receipt(tx_hash: str, result: dict[str, Any] | None) -> Receipt | None:
    if not result or result["transactionHash"].lower() != tx_hash or result["blockNumber"] is None:
        return None
    cost = parse_quantity(result["gasUsed"]) * parse_quantity(result["effectiveGasPrice"])
    succeeded, logs = (
        {0: False, 1: True}[parse_quantity(result["status"])],
        [Log.from_rpc(log) for log in result["logs"]],
    )
    sender, target = ((result.get(key) or "").lower() for key in ("from", "to"))
    block, block_hash = parse_int62(result["blockNumber"]), result["blockHash"].lower()
    return Receipt(succeeded, block, cost, logs, block_hash, sender, target)


def has_transaction(tx_hash: str) -> RpcRequest[bool]:
    return RpcRequest("eth_getTransactionByHash", [tx_hash], lambda result: result is not None)


def get_hash_at_nonce(number: int, sender: str, nonce: int) -> RpcRequest[str | None]:
    """The hash of the sender's transaction with `nonce` in block `number`, or None."""

    def parse(result: dict[str, Any]) -> str | None:
        matches = (
            tx for tx in result["transactions"] if tx["from"].lower() == sender and parse_int62(tx["nonce"]) == nonce
        )
        return next((tx["hash"].lower() for tx in matches), None)

    return RpcRequest("eth_getBlockByNumber", [hex(number), True], parse)


# Creation code may return at most 24,576 bytes.
MAX_CODE_HASH_COUNT = 700
# Of an account that does not exist, and of one without code.
EMPTY_CODE_HASHES = ("0x" + "00" * 32, "0xc5d2460186f7233c927e7db2dcc703c0e500b653ca82273b7bfad8045d85a470")


def get_code_hashes(addresses: Sequence[str]) -> RpcRequest[dict[str, str]]:
    """One call of creation code that returns the code hash of every address."""
    # PUSH20 address, EXTCODEHASH, PUSH2 offset, MSTORE. Word 0 stays empty: returned code may not start with 0xEF.
    code = "".join(f"73{address[2:]}3f61{32 * word:04x}52" for word, address in enumerate(addresses, 1))
    code += f"61{32 * (len(addresses) + 1):04x}6000f3"

    def parse(result: str) -> dict[str, str]:
        data = from_hex(result)
        words = (to_hex(data[start : start + 32]) for start in range(32, len(data), 32))
        return dict(zip(addresses, words, strict=True))

    return RpcRequest("eth_call", [{"data": "0x" + code}, "latest"], parse)
