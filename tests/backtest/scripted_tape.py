"""Writes a tape from a list of trades."""

import json
import lzma

from tests.replay.curve import FEE_BPS, Curve

FIRST_BLOCK, BLOCK_COUNT = 73_000_000, 1300
CREATORS = [f"0x{0xC0 + index:040x}" for index in range(2)]
WALLETS = [*CREATORS, *(f"0x{0xD0 + index:040x}" for index in range(3))]
MILLI_ETHER = 10**15


def write_tape(path, events):
    """The first event that names a launch creates it.

    An event is the blocks since the previous one, a launch, a wallet, and a buy in milli-ETH or, if negative, a sale
    in percent.
    """
    launches, block = {}, FIRST_BLOCK
    for log_index, (gap, number, wallet, size) in enumerate(events):
        block += gap
        if number not in launches:
            addresses = {"token": f"0x{0xA000 + number:040x}", "curve": f"0x{0xB000 + number:040x}"}
            wallet, size = CREATORS[number % 2], abs(size) % 1000 + 1
            record = {"block": block, **addresses, "creator": wallet, "pair": f"0x{0:040x}", "trades": []}
            launches[number] = record | {"creator_tax_bps": 100 * number}, Curve(0), dict.fromkeys(WALLETS, 0)
        record, curve, balances = launches[number]
        is_buy, rates = size > 0, (FEE_BPS, record["creator_tax_bps"])
        amount_in = size * MILLI_ETHER if is_buy else balances[wallet] * -size // 100
        if curve.swept_tokens or not amount_in:
            continue
        if is_buy:  # one that fills the curve spends only what it needs
            needed = curve.sellable_tokens * curve.pair_reserve // curve.reserved_tokens + 1
            amount_in = min(amount_in, -(-needed * 10_000 // (10_000 - sum(rates))))
        gross = amount_in if is_buy else amount_in * curve.pair_reserve // (curve.token_reserve + amount_in)
        charges = [gross * rate // 10_000 for rate in rates]
        amount_out = curve.apply_trade(is_buy, amount_in, *charges)
        balances[wallet] += amount_out if is_buy else -amount_in
        side = "buy" if is_buy else "sell"
        record["trades"].append([block, log_index, side, wallet, *map(str, (amount_in, amount_out, *charges))])
    header = {"chain_id": 4663, "first_block": FIRST_BLOCK, "last_block": FIRST_BLOCK + BLOCK_COUNT}
    with lzma.open(path, "wt", preset=0) as file:
        file.writelines(json.dumps(line) + "\n" for line in (header, *(each[0] for each in launches.values())))
