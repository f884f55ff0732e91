"""Prints the gas of a session trade and of the same direct trade: python -m tests.session.measure_gas"""

from fly.evm.hashing import ZERO_ADDRESS
from fly.sandbox.deploy import DOLLAR, ETHER
from fly.session import owner
from fly.session.terms import Limits, cap
from tests.support.anvil import start_anvil_chain
from tests.support.sessions import DAY_SECONDS, SessionHarness, load_chain_deployment, send_step


def get_gas_used(receipt):
    return int(receipt["gasUsed"], 16)


def print_gas_comparison(chain, pair, amount, venue):
    trader = chain.create_funded_key()
    launchpad = "pons-v3" if venue == "V3 pool" else "pons-v2"
    token = chain.launch_token(chain.create_funded_key(), pair=pair, launchpad=launchpad)
    if venue == "V2 pool":
        chain.graduate_token(token)
    if venue == "V3 pool":  # so that the sale below leaves the price inside the range
        chain.buy_token(chain.create_funded_key(), token, amount)
    chain.buy_token(trader, token, amount)  # so that neither side pays for the venue's first use
    chain.sell_token(trader, token, chain.get_balance(chain.get_address(trader), token))
    session = SessionHarness(chain, approve=[token])
    direct_costs = [get_gas_used(chain.buy_token(trader, token, amount))]
    direct_costs.append(
        get_gas_used(chain.sell_token(trader, token, chain.get_balance(chain.get_address(trader), token)))
    )
    _, bought = session.trade(token, "buy", amount)
    session_costs = [get_gas_used(session.receipt)]
    session.trade(token, "sell", bought)
    session_costs.append(get_gas_used(session.receipt))
    for side, direct_gas, session_gas in zip(("buy", "sell"), direct_costs, session_costs, strict=True):
        print(f"| {venue} {side}, {pair} | {direct_gas:,} | {session_gas:,} | {session_gas - direct_gas:,} |")


def main():
    with start_anvil_chain() as chain:
        deployment = load_chain_deployment(chain)
        print(f"deploy the factory: {get_gas_used(send_step(chain, chain.owner, owner.deploy_factory(deployment))):,}")
        create = owner.create(
            deployment, Limits(ZERO_ADDRESS, chain.get_timestamp() + DAY_SECONDS), [cap(ZERO_ADDRESS, 1, 1)]
        )
        print(f"create a session: {get_gas_used(send_step(chain, chain.owner, create)):,}")
        for venue in ("V2 curve", "V2 pool", "V3 pool"):
            for pair, amount in (("ETH", ETHER // 100), ("USDG", 20 * DOLLAR)):
                print_gas_comparison(chain, pair, amount, venue)
        session, token, gas_costs = SessionHarness(chain), chain.launch_token(chain.create_funded_key()), []
        for _ in range(12):
            session.trade(token, "buy", ETHER // 100)
            gas_costs.append(get_gas_used(session.receipt))
        print(f"a second buy of one token, on an ETH curve: {gas_costs[1]:,}")
        print(f"each earlier trade in the last 24 hours: {(gas_costs[11] - gas_costs[1]) // 10:,}")


if __name__ == "__main__":
    main()
