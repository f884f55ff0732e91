"""A fast path in py-evm's interpreter for the stack, jump and arithmetic opcodes, over 90% of those executed.

py-evm reads opcodes one by one from its code stream. This stream executes the simple ones itself and yields the
rest, including every one that is about to fail, so that errors are still raised by py-evm.
"""

import operator
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from eth._utils.numeric import ceil32
from eth.abc import MessageAPI, StateAPI, TransactionContextAPI
from eth.vm import opcode_values as op
from eth.vm.code_stream import CodeStream
from eth.vm.computation import memory_gas_cost
from eth.vm.forks.cancun.computation import CancunComputation

WORD_MASK = 2**256 - 1
SIGN_BIT = 2**255
STACK_LIMIT = 1024
PUSH, DUP, SWAP, BINARY, POP, UNARY, CALLDATALOAD, CALLDATASIZE, JUMPDEST, JUMPI, JUMP, MSTORE, MLOAD, OTHER = range(14)


class Operation(NamedTuple):
    kind: int
    operand: Any
    gas: int
    min_stack_size: int
    stack_change: int


class Block(NamedTuple):
    """Operations that cannot fail if the gas and the stack size are within bounds, and the one that follows them."""

    steps: tuple[tuple[int, Any], ...]  # kind and operand
    byte_count: int
    gas: int
    min_stack_size: int  # the bounds also cover the terminator
    max_stack_size: int
    terminator_kind: int
    terminator_gas: int


_BINARY: dict[int, tuple[Callable[[int, int], int], int]] = {
    op.ADD: (operator.add, 3),
    op.SUB: (operator.sub, 3),
    op.MUL: (operator.mul, 5),
    op.DIV: (lambda a, b: a // b if b else 0, 5),
    op.LT: (operator.lt, 3),
    op.GT: (operator.gt, 3),
    op.SLT: (lambda a, b: a ^ SIGN_BIT < b ^ SIGN_BIT, 3),
    op.SGT: (lambda a, b: a ^ SIGN_BIT > b ^ SIGN_BIT, 3),
    op.EQ: (operator.eq, 3),
    op.AND: (operator.and_, 3),
    op.OR: (operator.or_, 3),
    op.SHL: (lambda shift, value: value << shift if shift < 256 else 0, 3),
    op.SHR: (lambda shift, value: value >> shift if shift < 256 else 0, 3),
}
_STEPS = {
    **{opcode: Operation(BINARY, function, gas, 2, -1) for opcode, (function, gas) in _BINARY.items()},
    **{op.PUSH0 + size: Operation(PUSH, None, 3 if size else 2, 0, 1) for size in range(33)},
    **{op.DUP1 + i: Operation(DUP, -1 - i, 3, 1 + i, 1) for i in range(16)},
    **{op.SWAP1 + i: Operation(SWAP, -2 - i, 3, 2 + i, 0) for i in range(16)},
    op.POP: Operation(POP, None, 2, 1, -1),
    op.ISZERO: Operation(UNARY, operator.not_, 3, 1, 0),
    op.NOT: Operation(UNARY, operator.invert, 3, 1, 0),
    op.CALLDATALOAD: Operation(CALLDATALOAD, None, 3, 1, 0),
    op.CALLDATASIZE: Operation(CALLDATASIZE, None, 2, 0, 1),
    op.JUMPDEST: Operation(JUMPDEST, None, 1, 0, 0),
}
_TERMINATORS = {
    op.JUMPI: Operation(JUMPI, None, 10, 2, -2),
    op.JUMP: Operation(JUMP, None, 8, 1, -1),
    op.MSTORE: Operation(MSTORE, None, 3, 2, -2),
    op.MLOAD: Operation(MLOAD, None, 3, 1, 0),
}
_OTHER_TERMINATOR = Operation(OTHER, None, 0, 0, 0)
_DATA_SIZES = {op.PUSH0 + size: size for size in range(1, 33)}
# A PUSH that the end of the code truncates does not match, so py-evm executes it. The length is limited because a
# block whose bounds are not met is decoded again from each of its operations.
_STEPS_PATTERN = re.compile(
    b"(?:[%b]|%b){0,64}+"
    % (
        re.escape(bytes(_STEPS.keys() - _DATA_SIZES.keys())),
        b"|".join(rb"\x%02x.{%d}" % entry for entry in _DATA_SIZES.items()),
    ),
    re.DOTALL,
)


@lru_cache(maxsize=32_768)
def _decode_block(code: bytes, terminator_opcode: int) -> Block:
    """Cached by content: the contracts of two launches differ only in the blocks that hold their immutables."""
    steps = []
    offset = gas = min_stack_size = stack_change = peak_change = 0
    while offset < len(code):
        operation, end = _STEPS[code[offset]], offset + 1 + _DATA_SIZES.get(code[offset], 0)
        if operation.kind == PUSH:
            steps.append((PUSH, int.from_bytes(code[offset + 1 : end])))
        elif operation.kind != JUMPDEST:
            steps.append((operation.kind, operation.operand))
        min_stack_size = max(min_stack_size, operation.min_stack_size - stack_change)
        stack_change += operation.stack_change
        peak_change = max(peak_change, stack_change)
        offset, gas = end, gas + operation.gas
    terminator = _TERMINATORS.get(terminator_opcode, _OTHER_TERMINATOR)
    min_stack_size = max(min_stack_size, terminator.min_stack_size - stack_change)
    return Block(tuple(steps), offset, gas, min_stack_size, STACK_LIMIT - peak_change, terminator.kind, terminator.gas)


class Program(dict[int, Block]):
    """Blocks by offset, decoded on first use: most of a creation code is data that never runs."""

    def __init__(self, code: bytes) -> None:
        self.code = code
        self.stream = CodeStream(code)
        self.targets: set[int] = set()

    def get_opcode(self, offset: int) -> int:
        return self.code[offset] if offset < len(self.code) else op.STOP

    def __missing__(self, offset: int) -> Block:
        match = _STEPS_PATTERN.match(self.code, offset)
        assert match
        self[offset] = _decode_block(match[0], self.get_opcode(match.end()))
        return self[offset]

    def validate_jump_target(self, target: int) -> bool:
        is_valid = self.get_opcode(target) == op.JUMPDEST and self.stream.is_valid_opcode(target)
        if is_valid:
            self.targets.add(target)
        return is_valid


_get_program = lru_cache(maxsize=512)(Program)


class FastCodeStream(CodeStream):
    def __init__(self, message: MessageAPI, stack: list[Any], memory: bytearray, meter: Any) -> None:
        super().__init__(message.code)
        self._machine = (_get_program(message.code), message.data_as_bytes, stack, memory, meter)

    def __iter__(self) -> Iterator[int]:
        program, calldata, stack, memory, meter = self._machine
        push, pop, targets = stack.append, stack.pop, program.targets
        offset, gas = 0, meter.gas_remaining
        while True:
            steps, byte_count, block_gas, min_stack_size, max_stack_size, terminator, terminator_gas = program[offset]
            if gas >= block_gas + terminator_gas and min_stack_size <= len(stack) <= max_stack_size:
                for kind, operand in steps:
                    if kind == PUSH:
                        push(operand)
                    elif kind == DUP:
                        push(stack[operand])
                    elif kind == BINARY:
                        top = pop()
                        stack[-1] = operand(top, stack[-1]) & WORD_MASK
                    elif kind == SWAP:
                        stack[-1], stack[operand] = stack[operand], stack[-1]
                    elif kind == POP:
                        pop()
                    elif kind == UNARY:
                        stack[-1] = operand(stack[-1]) & WORD_MASK
                    elif kind == CALLDATALOAD:
                        stack[-1] = int.from_bytes(calldata[stack[-1] : stack[-1] + 32].ljust(32, b"\0"))
                    else:
                        push(len(calldata))
                offset += byte_count
                gas -= block_gas
            else:
                terminator = OTHER
            if terminator == JUMPI and (
                not stack[-2] or stack[-1] in targets or program.validate_jump_target(stack[-1])
            ):
                target = pop()
                offset = target if pop() else offset + 1
            elif terminator == JUMP and (stack[-1] in targets or program.validate_jump_target(stack[-1])):
                offset = pop()
            elif terminator == MSTORE and stack[-1] + 32 <= len(memory):
                start = pop()
                memory[start : start + 32] = pop().to_bytes(32)
                offset += 1
            elif terminator == MLOAD and (start := stack[-1]) + 32 <= len(memory):
                stack[-1] = int.from_bytes(memory[start : start + 32])
                offset += 1
            elif terminator == MSTORE and gas >= terminator_gas + (fee := _compute_expansion_gas(memory, stack[-1])):
                memory += bytes(ceil32(stack[-1] + 32) - len(memory))
                start = pop()
                memory[start : start + 32] = pop().to_bytes(32)
                offset, gas = offset + 1, gas - fee
            else:
                self.program_counter, meter.gas_remaining = offset + 1, gas
                yield program.get_opcode(offset)
                offset, gas = self.program_counter, meter.gas_remaining
                if stack and type(stack[-1]) is bytes:  # py-evm pushes either type; the fast path needs int
                    stack[-1] = int.from_bytes(stack[-1])
                continue
            gas -= terminator_gas


def _compute_expansion_gas(memory: bytearray, word_offset: int) -> int:
    return memory_gas_cost(word_offset + 32) - memory_gas_cost(len(memory))


class Computation(CancunComputation):
    def __init__(self, state: StateAPI, message: MessageAPI, transaction_context: TransactionContextAPI) -> None:
        super().__init__(state, message, transaction_context)
        stack: Any = self._stack
        memory: Any = self._memory
        self.code = FastCodeStream(message, stack.values, memory._bytes, self._gas_meter)
