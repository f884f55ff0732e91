"""eth_call without an EVM: a view, Multicall3's aggregate3, and the two creation codes that Fly sends."""

import json
import re
from itertools import accumulate
from pathlib import Path

import fly
from tests.replay.addresses import CODE_HASHES, MULTICALL
from tests.replay.views import Revert, call_view, compute_selector, has_code
from tests.support.market import encode_words, keccak

# Every contract has this code: the deployed bytecode is not available.
PLACEHOLDER_CODE = "0xfe"
_AGGREGATE3 = compute_selector("aggregate3((address,bool,bytes)[])")
_CHAIN_CODE = json.loads((Path(fly.__file__).parent / "contracts" / "build.json").read_bytes())["Chain"]["code"][2:]
_MAX_CHAINED_RESULT_BYTES, _MAX_CODE_BYTES = 1024, 24_576
# PUSH20 address, EXTCODEHASH, PUSH2 offset, MSTORE; the program ends with PUSH2 size, PUSH1 0, RETURN.
_STORE_CODE_HASH = "73([0-9a-f]{40})3f61([0-9a-f]{4})52"
_CODE_HASH_PROGRAM = re.compile(f"(?:{_STORE_CODE_HASH})*61(?P<size>[0-9a-f]{{4}})6000f3")


class CallError(Exception):
    """A failure other than a revert."""


def execute_call(state, target, calldata):
    """`calldata` and the result are hexadecimal, without a prefix. A `target` of None runs creation code."""
    if target == MULTICALL and calldata.startswith(_AGGREGATE3):
        return _run_aggregate(state, calldata[8:])
    if target is not None:
        return call_view(state, target, calldata)
    if calldata.startswith(_CHAIN_CODE):
        return _run_chained_calls(state, calldata.removeprefix(_CHAIN_CODE))
    if program := _CODE_HASH_PROGRAM.fullmatch(calldata):
        return _read_code_hashes(state, program)
    raise CallError("the replay node has no EVM, and does not know this creation code")


def _run_aggregate(state, arguments):
    results = []
    for (target, is_failure_allowed, _), calldata in _decode_calls(arguments, word_count=3, calldata_index=2):
        results.append(_try_call(state, target, calldata))
        if results[-1] is None and not is_failure_allowed:
            raise Revert
    return _encode_results(results)


def _run_chained_calls(state, arguments):
    """Follows fly/contracts/Chain.sol."""
    results = []
    for (target, _, source, offset, bps), calldata in _decode_calls(arguments, word_count=5, calldata_index=1):
        if source:
            source_data = results[source - 1] if source <= len(results) else None
            if len(source_data or "") < 64 or 2 * offset + 64 > len(calldata):
                results.append(None)
                continue
            amount = int(source_data[:64], 16) * bps // 10_000
            calldata = calldata[: 2 * offset] + encode_words(amount) + calldata[2 * offset + 64 :]
        return_data = _try_call(state, target, calldata)
        results.append(return_data and return_data[: 2 * _MAX_CHAINED_RESULT_BYTES])
    if len(encoded := _encode_results(results)) > 2 * _MAX_CODE_BYTES:
        raise CallError("max code size exceeded")
    return encoded


def _read_code_hashes(state, program):
    """A pinned contract reports its pinned hash."""
    memory = bytearray(int(program["size"], 16))
    for address, offset in ((int(a, 16), int(b, 16)) for a, b in re.findall(_STORE_CODE_HASH, program.string)):
        if has_code(state, address):
            pinned_hash = CODE_HASHES.get(address)
            code_hash = bytes.fromhex(pinned_hash[2:]) if pinned_hash else keccak(bytes.fromhex(PLACEHOLDER_CODE[2:]))
            memory[offset : offset + 32] = code_hash
    return memory.hex()


def _try_call(state, target, calldata):
    try:
        return execute_call(state, target, calldata)
    except Revert:
        return None


def _decode_calls(arguments, word_count, calldata_index):
    """For each tuple of an ABI array, its `word_count` head words and the bytes member at `calldata_index`."""

    def read_word(offset):
        if 2 * offset + 64 > len(arguments):
            raise Revert
        return int(arguments[2 * offset : 2 * offset + 64], 16)

    array_start = read_word(0) + 32
    for index in range(read_word(array_start - 32)):
        start = array_start + read_word(array_start + 32 * index)
        words = [read_word(start + 32 * word_index) for word_index in range(word_count)]
        data_start = start + words[calldata_index] + 32
        yield words, arguments[2 * data_start : 2 * (data_start + read_word(data_start - 32))]


def _encode_results(results):
    """(bool,bytes)[], where None is a failure. All return data is a whole number of words."""
    entries = [encode_words(int(data is not None), 64, len(data or "") // 2) + (data or "") for data in results]
    *offsets, _ = accumulate((len(entry) // 2 for entry in entries), initial=32 * len(entries))
    return encode_words(32, len(entries), *offsets) + "".join(entries)
