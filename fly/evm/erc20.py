"""The ERC-20 calls that Fly makes."""

from fly.evm.abi import Event, Function, Log

APPROVE = Function("approve(address,uint256)", "bool")
TRANSFER = Function("transfer(address,uint256)", "bool")
ALLOWANCE = Function[int]("allowance(address,address)", "uint256")
TOTAL_SUPPLY = Function[int]("totalSupply()", "uint256")
BALANCE_OF = Function[int]("balanceOf(address)", "uint256")
DECIMALS = Function[int]("decimals()", "uint8")
# Read as bytes, since a token's text may be invalid UTF-8.
NAME = Function[bytes]("name()", "bytes")
SYMBOL = Function[bytes]("symbol()", "bytes")
TRANSFERRED = Event("Transfer(address,address,uint256)", indexed=2)


def compute_net_received(logs: list[Log], token: str, holder: str) -> int:
    transfers = TRANSFERRED.find_in_logs(logs, token)
    return sum(amount * ((recipient == holder) - (sender == holder)) for sender, recipient, amount in transfers)


def is_declined(calldata: bytes, return_data: bytes) -> bool:
    """Some tokens return false instead of reverting. Returning nothing means success."""
    return calldata[:4] in (APPROVE.selector, TRANSFER.selector) and bool(return_data) and not any(return_data)
