"""Parses and serializes the JSON of the Ethereum execution API. Invalid input raises ValueError."""

import re
from collections.abc import Sequence
from typing import Any

from eth.vm.forks.cancun.transactions import CancunTransactionBuilder
from eth_typing import Address

from fly.evm.abi import to_hex
from fly.evm.hashing import keccak
from fly.sandbox.node.chain import BASE_FEE, COINBASE, Block, Transaction
from fly.sandbox.node.errors import NodeError
from fly.sandbox.node.execution import GAS_CAP, Call, RawLog

Json = dict[str, Any]
_QUANTITY = re.compile(r"0x(0|[1-9a-fA-F][0-9a-fA-F]{0,63})")


def parse_quantity(text: str) -> int:
    if not _QUANTITY.fullmatch(text):
        raise ValueError("a quantity is 0x and hexadecimal digits without leading zeros")
    return int(text, 16)


def parse_bytes(text: str, size: int | None = None) -> bytes:
    if not text.startswith("0x"):
        raise ValueError("hex string without 0x prefix")
    if size is not None and len(text) != 2 + 2 * size:
        raise ValueError(f"hex string has length {len(text) - 2}, want {2 * size}")
    return bytes.fromhex(text[2:])


def parse_address(text: str) -> Address:
    return Address(parse_bytes(text, 20))


def parse_word(text: str) -> int:
    return int.from_bytes(parse_bytes(text, 32))


def parse_call(fields: Json) -> Call:
    fields = {name: value for name, value in fields.items() if value is not None}
    return Call(
        sender=parse_address(fields["from"]) if "from" in fields else Address(bytes(20)),
        to=parse_address(fields["to"]) if "to" in fields else None,
        data=parse_bytes(fields.get("input") or fields.get("data", "0x")),
        value=parse_quantity(fields.get("value", "0x0")),
        gas=min(GAS_CAP, parse_quantity(fields.get("gas", hex(GAS_CAP)))),
        max_fee=parse_quantity(fields.get("maxFeePerGas") or fields.get("gasPrice", "0x0")),
        tip=parse_quantity(fields.get("maxPriorityFeePerGas") or fields.get("gasPrice", "0x0")),
    )


def decode_signed_transaction(raw: bytes, chain_id: int) -> Transaction:
    try:
        signed: Any = CancunTransactionBuilder.decode(raw)
        sender = signed.sender  # recovery raises for an invalid signature
    except Exception as error:  # py-evm, rlp and eth-keys share no base class
        raise NodeError("invalid transaction: malformed encoding or invalid signature") from error
    if signed.type_id not in (None, 1, 2):
        raise NodeError("transaction type not supported")
    if signed.chain_id != chain_id:
        raise NodeError(f"invalid chain id for signer: have {signed.chain_id} want {chain_id}")
    fees = (signed.max_fee_per_gas, signed.max_priority_fee_per_gas)
    body = Call(sender, signed.to or None, signed.data, signed.value, signed.gas, *fees, signed.access_list)
    v = signed.y_parity if signed.type_id else signed.v
    return Transaction(keccak(raw), signed.nonce, body, signed.type_id or 0, (v, signed.r, signed.s))


def _serialize_optional(value: bytes | None) -> str | None:
    return to_hex(value) if value else None


def _serialize_location(block: Block) -> Json:
    return {"blockHash": to_hex(block.hash), "blockNumber": hex(block.number), "transactionIndex": "0x0"}


def serialize_logs(block: Block, transaction_hash: bytes, logs: Sequence[RawLog], first_index: int = 0) -> list[Json]:
    common_fields = _serialize_location(block) | {
        "transactionHash": to_hex(transaction_hash),
        "blockTimestamp": hex(block.timestamp),
    }
    return [
        {
            "address": to_hex(emitter),
            "topics": [f"0x{topic:064x}" for topic in topics],
            "data": to_hex(payload),
            "logIndex": hex(index),
            "removed": False,
            **common_fields,
        }
        for index, (emitter, topics, payload) in enumerate(logs, first_index)
    ]


def serialize_transaction(block: Block, chain_id: int) -> Json:
    assert block.mined
    transaction, result = block.mined
    body = transaction.call
    return {
        **_serialize_location(block),
        "hash": to_hex(transaction.hash),
        "type": hex(transaction.type),
        "chainId": hex(chain_id),
        "nonce": hex(transaction.nonce),
        "from": to_hex(body.sender),
        "to": _serialize_optional(body.to),
        "value": hex(body.value),
        "input": to_hex(body.data),
        "gas": hex(body.gas),
        "gasPrice": hex(result.gas_price),
        "maxFeePerGas": hex(body.max_fee),
        "maxPriorityFeePerGas": hex(body.tip),
        **dict(zip("vrs", map(hex, transaction.signature), strict=True)),
    }


def serialize_receipt(block: Block) -> Json:
    assert block.mined
    transaction, result = block.mined
    return {
        **_serialize_location(block),
        "transactionHash": to_hex(transaction.hash),
        "type": hex(transaction.type),
        "from": to_hex(transaction.call.sender),
        "to": _serialize_optional(transaction.call.to),
        "contractAddress": _serialize_optional(result.created),
        "status": "0x0" if result.error else "0x1",
        "gasUsed": hex(result.gas_used),
        "cumulativeGasUsed": hex(result.gas_used),
        "effectiveGasPrice": hex(result.gas_price),
        "logs": serialize_logs(block, transaction.hash, result.logs),
    }


def serialize_block(block: Block, chain_id: int, full: bool = False) -> Json:
    transactions = [serialize_transaction(block, chain_id)] if block.mined else []
    return {
        "number": hex(block.number),
        "hash": to_hex(block.hash),
        "parentHash": to_hex(block.parent_hash),
        "timestamp": hex(block.timestamp),
        "miner": to_hex(COINBASE),
        "gasLimit": hex(GAS_CAP),
        "gasUsed": hex(block.mined[1].gas_used if block.mined else 0),
        "baseFeePerGas": hex(BASE_FEE),
        "transactions": transactions if full else [transaction["hash"] for transaction in transactions],
    }
