"""fly_watch on the first launches of the recorded day, against the tape, across a pause of more than one scan."""

from collections import Counter
from fractions import Fraction

from tests.alerts.harness import Watcher
from tests.replay.reference import ETH, SUPPLY, USDG, USDG_RATES, Reference
from tests.replay.server import ReplayServer
from tests.replay.tape import Tape

LAUNCH_COUNT = 60
MARKET_CAP_USDG = 6000
PAUSE_BLOCKS, DAY_BLOCKS = 70_000, 864_000


def list_crossing_blocks(record, trades):
    """The blocks at whose end the market cap has risen to `MARKET_CAP_USDG`."""
    threshold = MARKET_CAP_USDG * 10**6 / USDG_RATES[record["pair"]] / SUPPLY
    is_above = {each.block: Fraction(each.pair_reserve, each.token_reserve) >= threshold for each in trades}
    previous_states = [False, *is_above.values()]
    return [block for block, was_above in zip(is_above, previous_states, strict=False) if is_above[block] > was_above]


def test_launches_and_crossings_equal_the_tapes_and_a_day_expires_the_cursor(tape_path, servers):
    tape, reference = Tape(tape_path, LAUNCH_COUNT), Reference(tape_path, LAUNCH_COUNT)
    launches = [*reference.iter_launches(ETH), *reference.iter_launches(USDG)]
    start_block = sorted(record["block"] for record, _ in launches)[10]
    with ReplayServer(tape, is_limited=False, head=start_block) as node:
        selection = {"events": ["launch", "match"], "filters": [f"market_cap_usdg>={MARKET_CAP_USDG}"]}
        watcher = Watcher(servers.start_server(node), **selection)
        for block_count in (14, 14, 500, 3000, 14, PAUSE_BLOCKS):
            node.advance_head(node.head + block_count)
            watcher.read_new_events()

        expected = [("launch", record["token"], record["block"]) for record, _ in launches]
        expected += [("match", each[0]["token"], block) for each in launches for block in list_crossing_blocks(*each)]
        expected = Counter(each for each in expected if start_block < each[2] <= node.head)
        assert Counter((each["type"], each["token"].lower(), each["block"]) for each in watcher.events) == expected
        assert {event_type for event_type, *_ in expected} == {"launch", "match"}

        node.advance_head(node.head + DAY_BLOCKS + 1)
        assert watcher.poll_once()["error"] == "cursor_expired"
