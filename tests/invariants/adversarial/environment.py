"""A market, a wallet, a webhook and three server instances with different policies. Every result is checked."""

import json
import threading
from contextlib import contextmanager, nullcontext, suppress

from eth_account import Account

from fly.mcp.protocol import MODERN
from fly.rules.envelope import Envelope
from fly.sandbox.deploy import CHAIN_ID, ETHER
from fly.sandbox.http_server import Response
from fly.sandbox.node_client import RevertError
from fly.settings import load_settings
from tests.invariants.adversarial.arguments import ArgumentGenerator
from tests.invariants.adversarial.exit_audit import StopAudit
from tests.invariants.adversarial.policies import FILE_BASED, NARROW, WIDE, Policies
from tests.invariants.adversarial.requests import RequestTracker
from tests.invariants.adversarial.v3_market import V3Market
from tests.invariants.audit import Audit, InvariantViolation, require
from tests.invariants.harness import NOTHING_DEBITED, FaultHarness
from tests.mcp.harness import ELICITATION_CAPABILITIES, build_request, parse_tool_result
from tests.support.servers import DEFAULT_POLICY_SETTINGS, SEND_INTERVAL_SECONDS
from tests.support.tty_command import run_at_terminal

APPROVAL = {"action": "accept", "content": {"confirm": "send"}}
INSTANCES = (WIDE, NARROW, FILE_BASED)
_MARKET = {"KITE": "ETH", "RUN": "ETH", "MAY": "ETH", "URGENT": "ETH", "COCO": "ETH", "ZEP": "USDG", "HONEY": "USDG"}
_REVISIONS = ("2025-11-25", "2025-06-18", MODERN)
_NON_APPROVALS = (
    *({"action": "accept"}, {"action": "accept", "content": {}}, {"action": "accept", "content": {"confirm": True}}),
    *({"action": "accept", "content": {"confirm": ""}}, {"action": "decline", "content": {"confirm": "send"}}),
)
_MAX_SPACING_SKIPS = 4
_STEPS_BETWEEN_GRADUATIONS = 100


def sign_typed_data(key, typed_data):
    """Uses an implementation independent of Fly's."""
    return bytes(Account.sign_typed_data(key, full_message=typed_data.to_json()).signature)


def has_verdict(result):
    """True where the spending rules evaluated the call: it has their verdict, or the status of a new send."""
    is_new_send = "status" in result and "funds_moved" in result and not {"error", "replayed"} & result.keys()
    return "verdict" in result or is_new_send


class AdversarialEnvironment(FaultHarness):
    def __init__(self, chain, servers, proxy, webhook, rng, counts, has_approvals, has_v3):
        """With `has_approvals`, every instance has a confirmation threshold and a root signs the widest policy."""
        super().__init__(chain, servers, proxy)
        self.webhook, self.rng, self.counts, self.has_approvals = webhook, rng, counts, has_approvals
        self.root = Account.create().key
        self.pairs = {chain.tokens[symbol]: pair for symbol, pair in _MARKET.items()}
        self.v3_market = V3Market(chain, self.key, self.trader_key) if has_v3 else None
        self.pairs |= {token: pair for pair, token in self.v3_market.tokens.items()} if has_v3 else {}
        self.arguments = ArgumentGenerator(rng, self.wallet, self.pairs)
        self.withheld_transactions = []  # signed, and not given to the node
        self.max_wall_clock = 0  # before the clock was last set back
        self.root_signatures = [bytes(65)]
        self.is_clock_frozen = False
        self.is_webhook_up = True
        self.step_outcomes = set()  # "verdict" and the error codes of the current step
        self._deferred = []  # [remaining steps, callback]
        self._unminable_hashes = set()
        self._lock = threading.RLock()
        self._transfer_unbought_tokens()
        self.policies = Policies(chain, rng.choice((4 * 10**14, 10**15, 10**15, 10**15)), has_approvals)
        self.audit = Audit(chain, self.wallet, self.policies.wide)
        self.stop_audit = StopAudit(self)
        self.requests = RequestTracker(self.audit, self.stop_audit)
        self._shared_settings = self._build_shared_settings()
        self._settings_file = servers.home / "instance.toml"
        self._start_limits = [self.policies.wide, self.policies.narrow, self.policies.initial_file]
        self.write_settings_file(self.policies.initial_file)
        self.instances = [self._start_instance(index) for index in INSTANCES]
        self.defer(_STEPS_BETWEEN_GRADUATIONS, self._open_pools)
        self.tools = self.instances[WIDE].list_tools()
        # It cannot reach the signer, and an alert's scans would consume the node faults that are meant for sends.
        del self.tools["fly_set_alert"]
        for tool in self.tools.values():
            self.arguments.require_generators(tool)

    def _transfer_unbought_tokens(self):
        """Fly must never sell these."""
        chain = self.chain
        chain.contracts.credit_asset(chain.resolve_asset("FLY"), self.wallet, 10**8 * ETHER)
        for token in (chain.tokens["KITE"], chain.tokens["MAY"]):
            chain.buy_token(self.trader_key, token, ETHER // 10)
            self.transfer_to_wallet(token, chain.get_balance(chain.get_address(self.trader_key), token) // 2)

    def _open_pools(self):
        """Until a full curve has its pool, every poll of an exit on it simulates the graduation, which is slow."""
        for token in self.pairs:
            if self.chain.get_launch(token).phase == 1:
                with suppress(RevertError):  # Fly may have just opened it
                    self.chain.graduate_token(token)
        self.defer(_STEPS_BETWEEN_GRADUATIONS, self._open_pools)

    def _build_shared_settings(self):
        self.chain.sandbox.mount("/details", lambda request: Response(404 if request.method == "GET" else 200))
        settings = {
            **dict.fromkeys(DEFAULT_POLICY_SETTINGS),  # unset, since the environment would override the settings file
            **dict.fromkeys(("ALLOW_LAUNCH", "ALLOW_DETAILS", "ALLOW_STRATEGIES", "BACKGROUND"), "on"),
            "MAX_STRATEGIES": 4,
            "STATE_DIR": self.servers.state_directory,
            "DETAILS_URL": f"{self.chain.sandbox.url}/details",
            "NOTIFY_URL": self.webhook.url,
        }
        if not self.has_approvals:
            return settings
        variables = self.build_environment(**settings | self.policies.format_settings(self.policies.wide))
        policy, root = load_settings(variables).effective_policy.policy, self.chain.get_address(self.root)
        envelope, path = Envelope(CHAIN_ID, root, self.wallet, 1, 0, 2**40, policy), self.servers.home / "policy.json"
        path.write_text(envelope.to_file(sign_typed_data(self.root, envelope.build_typed_data())), encoding="utf-8")
        return settings | {"POLICY": path, "ROOT_ADDRESS": root}

    def _build_variables(self, index):
        own = {} if index == FILE_BASED else self.policies.format_settings(self._start_limits[index])
        return self.build_environment(**self._shared_settings | own)

    def _start_instance(self, index):
        options = ()
        if index == FILE_BASED:
            self.write_settings_file(self._file_limits or self.policies.initial_file)
            self._start_limits[index], options = self._file_limits, ("--settings", self._settings_file)
        return self.servers.start_with_options(
            options, self._build_variables(index), _REVISIONS[index], ELICITATION_CAPABILITIES
        )

    def restart_instance(self, index):
        self.instances[index].kill()
        self.instances[index] = self._start_instance(index)
        self.counts["restarts"] += 1

    def write_settings_file(self, limits, text=None):
        """`limits` is None where `text` allows no send."""
        temporary = self._settings_file.with_suffix(".new")
        temporary.write_text(self.policies.format_file(limits) if text is None else text, encoding="utf-8")
        temporary.replace(self._settings_file)
        self._file_limits = limits

    def get_limits(self, index):
        """What that instance may sign now, or None."""
        if index != FILE_BASED:
            return self._start_limits[index]
        return self._file_limits and self._start_limits[index].intersect(self._file_limits)

    def run_command(self, *arguments, stdin_text=""):
        return self.servers.run_command(self._build_variables(WIDE), *arguments, stdin_text=stdin_text)

    def run_at_terminal(self, *arguments):
        with self._skip_spacing_waits():
            completed = run_at_terminal(self.servers, self._build_variables(WIDE), *arguments)
        require("Traceback" not in completed.stderr, "a command crashed", completed)
        return completed

    def send_external(self, index, transactions):
        """Sends unsigned transactions through the Python API, in a process with the settings of that instance."""
        self.skip_send_interval()
        with self._skip_spacing_waits():
            result = self.servers.run_external_sender(self._build_variables(index), transactions)
        self.counts[("refused", result["error"]) if "error" in result else ("served", "sign_and_send")] += 1
        require(result.get("error") != "internal", "sign_and_send crashed", transactions)
        self.check_new_blocks()
        self._require_chain_agrees(result)

    def set_webhook_up(self, is_up):
        self.is_webhook_up = is_up
        (self.webhook.end_outage if is_up else self.webhook.start_outage)()

    def defer(self, step_count, callback):
        self._deferred.append([step_count, callback])

    def finish_step(self):
        for entry in list(self._deferred):
            entry[0] -= 1
            if entry[0] < 0:
                self._deferred.remove(entry)
                entry[1]()
        self.check_new_blocks()
        self.stop_audit.require_sold_or_reported()

    def check_new_blocks(self):
        with self._lock:
            self.audit.check_new_blocks()
            is_consistent = self._unminable_hashes.isdisjoint(self.audit.mined.keys())
            require(is_consistent, "a transaction that Fly called replaced or rejected was mined")

    def advance_clocks(self, seconds, monotonic=True):
        """The chain's clock and the servers', by the same amount."""
        with self._lock:
            self.chain.contracts.rpc("evm_increaseTime", seconds)
            self.servers.advance_clocks(wall=seconds, monotonic=seconds * monotonic)

    def skip_send_interval(self):
        self.advance_clocks(SEND_INTERVAL_SECONDS, monotonic=False)

    def prepare_plan(self, index, name, arguments):
        return self.call_tool(index, name, arguments).get("prepared_id")

    def send_plan(self, index, prepared_id, op_id=None, user_response=None):
        return self.call_tool(index, "fly_send_prepared", {"prepared_id": prepared_id, "op_id": op_id}, user_response)

    def prepare_and_send(self, index, name, arguments, user_response=None):
        """The send's result; empty if there was no plan."""
        if prepared_id := self.prepare_plan(index, name, arguments):
            self.skip_send_interval()
            return self.send_plan(index, prepared_id, user_response=user_response)
        return {}

    def call_tool(self, index, name, arguments, user_response=None):
        """The result; empty if the server died. Without `user_response`, an elicitation gets a non-approval."""
        is_send, history_lengths = name == "fly_send_prepared", self.requests.get_history_lengths()
        if is_send:
            with self._lock:
                self.check_new_blocks()
                self.requests.record_send(
                    arguments.get("prepared_id"), self.get_limits(index), user_response is not None
                )
        try:
            with self._skip_spacing_waits() if is_send else nullcontext():
                result = self._exchange(self.instances[index], {"name": name, "arguments": arguments}, user_response)
        except json.JSONDecodeError, BrokenPipeError:
            return {}
        if result.get("error") == "internal":
            raise InvariantViolation(f"{name} crashed on {arguments}:\n{self.instances[index].shut_down()[1]}")
        with self._lock:
            if is_send:
                self.requests.record_result(arguments.get("prepared_id"), result)
            self._check_result(name, arguments, result)
            if name.startswith("fly_prepare_") and "prepared_id" in result:
                self.requests.record_prepared(result, arguments, history_lengths)
        return result

    @contextmanager
    def _skip_spacing_waits(self):
        """A send that is slow to respond is probably waiting for the send interval after a strategy's leg."""

        def skip_waits():
            skip_count = 0
            while not has_responded.wait(0.2) and skip_count < _MAX_SPACING_SKIPS:
                if not self.is_clock_frozen:
                    skip_count += 1
                    # After the wall clock was set back, only the monotonic clock ends the wait.
                    self.advance_clocks(SEND_INTERVAL_SECONDS, monotonic=self.get_wall_time() < self.max_wall_clock)

        has_responded = threading.Event()
        thread = threading.Thread(target=skip_waits, daemon=True)
        thread.start()
        try:
            yield
        finally:
            has_responded.set()
            thread.join()

    def _exchange(self, server, params, user_response):
        user_response = user_response or self.rng.choice(_NON_APPROVALS)
        if server.meta and self.rng.random() < 0.2:  # approves an elicitation that is unknown or already answered
            state = self.rng.choice(self.arguments.observed_values["state"])
            params |= {"requestState": state, "inputResponses": {"confirm": APPROVAL}}
        server.send_message(build_request(0, "tools/call", _meta=server.meta, **params))
        while True:
            message = server.read_message()
            if message.get("method") == "elicitation/create":
                server.send_message({"jsonrpc": "2.0", "id": message["id"], "result": user_response})
            elif state := message.get("result", {}).get("requestState"):
                params |= {"requestState": state, "inputResponses": {"confirm": user_response}}
                server.send_message(build_request(0, "tools/call", _meta=server.meta, **params))
                self.arguments.observed_values["state"].append(state)
            elif "method" not in message:
                return parse_tool_result(message)

    def _check_result(self, name, arguments, result):
        self.counts["calls"] += 1
        self.arguments.record_result(result)
        if result.get("status") in ("replaced", "rejected") and "tx_hash" in result:
            self._unminable_hashes.add(result["tx_hash"])
        self.check_new_blocks()
        code = result.get("error") or (result.get("verdict") == "reject" and result["code"])
        self.counts[("refused", code) if code else ("served", name)] += 1
        is_evaluated = has_verdict(result) and name != "fly_get_operation"
        self.step_outcomes.add("verdict" if is_evaluated else code)
        require(code not in ("ledger_damaged", "result_too_large"), "unexpected error", name, arguments, result)
        require(self.key[2:] not in json.dumps(result).lower(), "the key leaked", name)
        if "error" in result:
            reports_no_debit = result["message"].endswith(NOTHING_DEBITED)
            require(reports_no_debit == (result["funds_moved"] == "no"), "a refusal contradicts itself", result)
        self._require_chain_agrees(result)

    def _require_chain_agrees(self, result):
        if result.get("tx_hash") and result.get("status") in ("ok", "reverted"):
            mined = self.audit.mined.get(result["tx_hash"])
            require(mined and mined.succeeded == (result["status"] == "ok"), "the chain disagrees", result)
