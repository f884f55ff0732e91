"""The sandbox's fast path against py-evm's own interpreter, on random programs."""

from random import Random

from eth.vm import opcode_values as op
from eth.vm.forks.cancun.computation import CancunComputation
from eth.vm.message import Message
from eth.vm.transaction_context import BaseTransactionContext

from fly.sandbox.node.chain import Chain
from fly.sandbox.node.interpreter import STACK_LIMIT, Computation

ADDRESS = bytes(20)
PROGRAM_COUNT = 1000
WORDS = (0, 1, 5, 31, 32, 33, 255, 256, 800, 2**64, 2**255 - 1, 2**255, 2**256 - 1)
OPCODES = (
    *range(op.ADD, op.EXP),
    *range(op.LT, op.SAR + 1),
    *(op.DUP1, op.DUP3, op.DUP16, op.SWAP1, op.SWAP3, op.SWAP16, op.POP, op.PUSH0, op.PC, op.GAS, op.MSIZE),
    *(op.CALLDATALOAD, op.CALLDATASIZE, op.CALLER, op.MLOAD, op.MSTORE, op.MSTORE, op.JUMPDEST),
)


def generate_program(rng):
    """Jumps go to valid and invalid targets, and the end of the code may truncate a PUSH."""
    code = bytes([op.PUSH0]) * rng.choices((0, 4, 20, STACK_LIMIT - 2), (2, 4, 20, 1))[0]
    for _ in range(rng.randrange(12)):
        for word in rng.choices(WORDS, k=rng.randrange(3)):
            code += bytes([op.PUSH32]) + word.to_bytes(32)
        if rng.random() < 0.15:
            target = len(code) + rng.choice((5, 6, 6, 6, 6, 7))
            jump = rng.choice((op.JUMP, op.JUMPI))
            code += bytes([op.PUSH2, *target.to_bytes(2), jump, op.PUSH1, op.JUMPDEST, op.JUMPDEST])
        else:
            code += bytes([rng.choice(OPCODES)])
    return code + rng.choice((b"", bytes([op.PUSH3, 7])))


def execute_program(computation_class, code, calldata, gas):
    chain = Chain(1, 0)
    message = Message(gas, ADDRESS, ADDRESS, 0, calldata, code)
    result = computation_class.apply_computation(
        chain.get_state_at(chain.head), message, BaseTransactionContext(0, ADDRESS)
    )
    stack = [int.from_bytes(value) if isinstance(value, bytes) else value for value in result._stack.values]
    return type(result._error), result.get_gas_meter().gas_remaining, stack, bytes(result._memory._bytes)


def test_the_fast_path_matches_py_evm_in_error_gas_stack_and_memory():
    rng, error_names = Random(1), set()
    for _ in range(PROGRAM_COUNT):
        case = generate_program(rng), rng.randbytes(rng.randrange(70)), rng.choice((rng.randrange(150), 10_000))
        expected = execute_program(CancunComputation, *case)
        assert execute_program(Computation, *case) == expected, case
        error_names.add(expected[0].__name__)
    assert error_names >= {"NoneType", "OutOfGas", "InsufficientStack", "FullStack", "InvalidJumpDestination"}
