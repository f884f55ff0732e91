"""Each launch's curve and balances at a block."""

from collections import Counter
from functools import lru_cache

from tests.replay.addresses import shift_address
from tests.replay.chain import slice_logs
from tests.replay.curve import Curve, compute_snipe_tax_bps
from tests.replay.tape import CURVE_COMPLETED
from tests.support.market import BOUGHT, NAME_WORDS


class BlockState:
    """The contracts at the end of `block`."""

    def __init__(self, chain, block, history):
        self.chain, self.block, self.history, self.timestamp = chain, block, history, chain.get_timestamp(block)

    def find_launch(self, address):
        match = self.chain.find_launch(address, self.block)
        return match and LaunchState(self, *match)


class LaunchState:
    """One copy of a launch at the end of a block."""

    def __init__(self, state, record, copy_index):
        self._state, self._copy_index, self.record = state, copy_index, record
        self.token, self.curve, self.creator = (
            shift_address(address, copy_index) for address in (record.token, record.curve, record.creator)
        )
        self.serial_number = copy_index * len(state.chain.tape.launches) + record.number
        self.launched_at = state.chain.get_timestamp(record.block)

    @property
    def name(self):
        word_count, number = len(NAME_WORDS), self.serial_number
        return f"{NAME_WORDS[number % word_count]} {NAME_WORDS[number // word_count % word_count]} {number}x"

    @property
    def curve_state(self):
        return self._state.history.get_curve(self.record, self._state.block)

    @property
    def is_swept(self):
        return self.curve_state.swept_tokens > 0

    @property
    def swept_at(self):
        chain = self._state.chain
        return chain.get_timestamp(chain.tape.logs_by_emitter[self.record.curve][-1].block) if self.is_swept else 0

    def get_balance(self, wallet):
        balances = self._state.history.get_balances(self.record, self._state.block)
        return balances[shift_address(wallet, -self._copy_index)] if wallet else 0

    def get_snipe_tax_bps(self, wallet):
        return 0 if wallet == self.creator else compute_snipe_tax_bps(self._state.timestamp - self.launched_at)


class LaunchHistory:
    """Replays a launch's logs. Results are cached by log count, so they outlive a change of the head."""

    def __init__(self, tape):
        self._logs = tape.logs_by_emitter
        self._replay_trades = lru_cache(maxsize=2 * len(tape.launches))(self._replay_trades)
        self._replay_transfers = lru_cache(maxsize=len(tape.launches))(self._replay_transfers)

    def get_curve(self, launch, block):
        return self._replay_trades(launch, len(slice_logs(self._logs[launch.curve], 0, block)))

    def get_balances(self, launch, block):
        return self._replay_transfers(launch, len(slice_logs(self._logs[launch.token], 0, block)))

    def _replay_trades(self, launch, log_count):
        curve = Curve(launch.pair)
        for log in self._logs[launch.curve][:log_count]:
            if log.event != CURVE_COMPLETED:
                amount_in, _, fee, tax = log.decode_words()
                curve.apply_trade(log.event == BOUGHT, amount_in, fee, tax)
        return curve

    def _replay_transfers(self, launch, log_count):
        balances = Counter()
        for log in self._logs[launch.token][:log_count]:
            (sender, recipient), amount = log.addresses, int(log.data, 16)
            balances[sender] -= amount
            balances[recipient] += amount
        return balances
