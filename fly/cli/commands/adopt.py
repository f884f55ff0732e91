"""`fly adopt`: the operator makes launch tokens that the wallet holds, and the ledger lacks, sellable."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from fly.amounts import Asset
from fly.analytics.coverage import parse_window_seconds
from fly.app import App
from fly.cli import COMMANDS, EXIT_FAILED
from fly.cli.lookups import Lookups
from fly.cli.numbers import format_compact
from fly.cli.operator_session import create_operator_app, create_root_error, print_operator_screen, require_typed_word
from fly.cli.options import create_parser
from fly.cli.output import print_line
from fly.cli.prompts import print_message
from fly.cli.screens.screen import Screen
from fly.core.request_context import RequestContext
from fly.custody.adoption import Adopter, Adoption, AdoptionProposal
from fly.evm.hashing import to_checksum_address
from fly.tools.results.policy import describe_worst_case, serialize_amounts
from fly.trading.budget import compute_budget

_DISCOVERY_TIMEOUT_SECONDS = 300


def run(argv: list[str]) -> int:
    parser = create_parser("adopt", COMMANDS["adopt"][1])
    parser.add_argument("tokens", metavar="TOKEN", nargs="*", help="an address or a launch id; default every token")
    parser.add_argument("--window", default="30d", help="how far back to find tokens, or all; default 30d")
    return _run_adoption(parser.parse_args(argv))


def _run_adoption(options: Namespace) -> int:
    window_seconds, app = parse_window_seconds(options.window), create_operator_app("adopt", options)
    with RequestContext(_DISCOVERY_TIMEOUT_SECONDS):
        app.ledger_sync.sync_ledger(reconcile=False)
        tokens = dict.fromkeys(launch.token for launch in app.resolver.resolve_launches("token", options.tokens))
        services = (app.positions, app.approvals, app.operations, app.tracker)
        adopter = Adopter(app.chain, app.wallet, str(app.account.owner_address), *services)
        proposal = adopter.propose_adoptions(window_seconds, tokens)
    if not proposal.adoptions:
        for warning in _list_warnings(proposal):
            print_message(f"fly: {warning}")
        is_narrow = not tokens and options.window.strip().lower() != "all"
        print_line("Nothing to adopt." + is_narrow * " For older tokens, name them or use --window all.")
        return EXIT_FAILED if proposal.skipped or not proposal.is_complete else 0
    approved = [each for each in proposal.adoptions if not each.needs_root]
    print_operator_screen(partial(_build_proposal, app, proposal, approved or proposal.adoptions), Lookups(app))
    if not approved:
        raise create_root_error()
    require_typed_word("adopt")
    with RequestContext():
        adopter.record_adoptions(approved)
    if app.settings.dry_run:
        print_line("FLY_DRY_RUN is on, so nothing was adopted.")
    else:
        print_line(f"Positions adopted: {len(approved)}. To protect one:")
        print_line("fly strategies start exit --token TOKEN --stop-loss-pct PERCENT")
    return 0


def _build_proposal(app: App, proposal: AdoptionProposal, shown: Sequence[Adoption], screen: Screen) -> None:
    tokens = screen.load_tokens(to_checksum_address(each.launch.token) for each in shown)
    for adoption in shown:
        token, pair, valuation = Asset(adoption.launch.token), adoption.launch.pair, adoption.holding.valuation
        sale = "It cannot be sold now."
        if isinstance(value := valuation.exit_value, int):
            sale = f"It sells for {pair.format_with_symbol(value * adoption.amount // valuation.balance)}."
        amount, cost = token.format_with_symbol(adoption.amount), pair.format_with_symbol(adoption.cost)
        screen.add_text(screen.shorten_sentence(f"Adopt {amount}. Cost {cost}. {sale}"), "strong")
        if token.label in tokens:
            screen.add_token(tokens[token.label])
        if unknown := adoption.unknown_cost_amount:
            part = "it" if unknown == adoption.amount else f"{format_compact(token.format(unknown))} of it"
            screen.add_text(f"The chain shows no purchase of {part}, so its present sale value counts as its cost.")
        screen.add_text()
    screen.add_text(_describe_new_worst_case(app, shown, proposal.chain_time))
    for warning in _list_warnings(proposal):
        screen.add_notice(warning)
    if waiting_count := len(proposal.adoptions) - len(shown):
        screen.add_notice(f"Tokens that still need the root, through `fly approve`: {waiting_count}.")


def _list_warnings(proposal: AdoptionProposal) -> Iterator[str]:
    for token, reason in proposal.skipped.items():
        yield f"Skipped {to_checksum_address(token)}: {reason}"
    if not proposal.is_complete:
        yield "The search for tokens did not finish. Run the command again, or name the tokens."


def _describe_new_worst_case(app: App, adoptions: Sequence[Adoption], chain_time: int) -> str:
    costs = Counter(compute_budget(app.wallet, chain_time).position_costs)
    for adoption in adoptions:
        costs[adoption.launch.pair.address] += adoption.cost
    amounts = serialize_amounts(costs, app.deployment)
    if app.wallet.policy.max_per_tx:
        return f"The new worst case: {describe_worst_case(app.wallet.policy, app.deployment, amounts)}"
    total = ", ".join(f"{amount} {label}" for label, amount in amounts.items())
    return f"The new worst case: once FLY_MAX_PER_TX sets a cap, an agent can also lose positions that cost {total}."
