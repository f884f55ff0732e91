"""Starts and finds the processes that outlive their client. Their main is in fly/background.py.

Each process has a lock, which it holds while it works, and a record file that names it. A process that its record no
longer names ends. Its settings, and the key if its role holds one, arrive as one line on stdin.
"""

import glob
import json
import os
import re
import sys
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import IO, Any, NamedTuple
lazy import subprocess

import fly
from fly.core.errors import FlyError
from fly.core.redact import log_warning
from fly.settings import Settings, parse_settings
from fly.settings.source import SETTING_NAMES, SettingsSource
from fly.wallet.locks import is_locked_exclusively, try_lock

_START_TIMEOUT_SECONDS = 15
_POLL_SECONDS, _RESTART_BACKOFF_SECONDS, _LOCK_WAIT_SECONDS = 1, 30, 0.25
_SECRET_PREFIXES = ("FLY_PRIVATE_KEY", "FLY_KEYSTORE")
_BOOTSTRAP = "import sys; sys.path.insert(0, sys.argv[1]); from fly.background import main; main()"
# All that a keyless process inherits. Any other variable may hold a key, or the input of a password command.
_SYSTEM_VARIABLES = (
    r"PATH|HOME|USERPROFILE|SYSTEM(ROOT|DRIVE)|WINDIR|TE?MP|TMPDIR|TZ|LANG|LC_\w+|PYTHON\w+|\w+_PROXY"
    r"|SSL_CERT_(FILE|DIR)|OPENSSL_CONF|(DY)?LD_LIBRARY_PATH"
)


class Role(NamedTuple):
    name: str
    holds_key: bool
    setting_names: Collection[str]  # the settings that it receives; only a change of these replaces it


_PUBLIC_SETTINGS = tuple(name for name in SETTING_NAMES if not name.startswith(_SECRET_PREFIXES))
_NODE_SETTINGS = ("FLY_DEPLOYMENT", "FLY_RPC_URL", "FLY_LOGS_RPC_URL", "FLY_INDEX_MAX_MB")
LIVE_EXITS = Role("exits", True, SETTING_NAMES)
PAPER_EXITS = Role("paper_exits", False, _PUBLIC_SETTINGS)
ALERTS = Role("alerts", False, (*_NODE_SETTINGS, "FLY_NOTIFY_URL", "FLY_NOTIFY_FORMAT"))
_ROLES = {role.name: role for role in (LIVE_EXITS, PAPER_EXITS, ALERTS)}


class ProcessLauncher:
    """The parent's side. `get_lock_path` returns a path named `background-*.lock`, and creates its directory."""

    def __init__(self, role: Role, settings: Settings, get_lock_path: Callable[[], str]) -> None:
        self._role = role
        self._settings = settings
        self._get_lock_path = get_lock_path

    def is_running(self) -> bool:
        return bool(_find_process(self._get_record_path()))

    def end_process(self) -> None:
        with suppress(FlyError, OSError):
            os.remove(self._get_record_path())

    @contextmanager
    def ensure_process(self, replaces: bool, failure_warning: str) -> Iterator[list[str]]:
        """Around the write that gives the process its work. It starts first, so that no crash leaves that work idle.

        The list gains `failure_warning` where no process could be started.
        """
        warnings: list[str] = []
        with ExitStack() as pipes:
            with suppress(FlyError, OSError):
                self._start_process(pipes, replaces)
            yield warnings
            if not self.try_start(replaces=False):  # one that was running may have ended meanwhile
                warnings.append(failure_warning)

    def try_start(self, replaces: bool) -> bool:
        """For work that is stored already. False where no process could be started."""
        with suppress(FlyError, OSError), ExitStack() as pipes:
            self._start_process(pipes, replaces)
            return True
        return False

    def supervise_process(self, stop_event: threading.Event, should_start: Callable[[bool], bool]) -> None:
        """Replaces a process that has other settings, once, and then restarts it. `should_start` gets `is_first`."""
        is_first = True
        while not stop_event.is_set():
            delay_seconds = _POLL_SECONDS
            try:
                if should_start(is_first):
                    with ExitStack() as pipes:
                        self._start_process(pipes, replaces=is_first)
                is_first = False
            except (FlyError, OSError) as error:
                reason = error.message if isinstance(error, FlyError) else f"{error.strerror}."
                log_warning(f"Fly cannot start the background process: {reason}")
                delay_seconds = _RESTART_BACKOFF_SECONDS
            stop_event.wait(delay_seconds)

    def _get_record_path(self) -> str:
        return _get_record_path(self._get_lock_path())

    def _start_process(self, pipes: ExitStack, replaces: bool) -> None:
        """Returns once one is running. With `replaces`, only one with the same settings counts.

        A new process outlasts the absence of work until `pipes` closes its stdin.
        """
        role, settings, record_path = self._role, self._settings, self._get_record_path()
        start_lock_path = os.path.join(os.path.dirname(record_path), "background-start.lock")
        with try_lock(start_lock_path, timeout=_START_TIMEOUT_SECONDS):
            running = _find_process(record_path)
            if running and (not replaces or running["digest"] == compute_settings_digest(settings, role)):
                return
            if role.holds_key and settings.key is None:
                return
            handover_line = json.dumps(build_handover(role, settings, self._get_lock_path()))
            launcher = subprocess.Popen(
                [sys.executable, "-P", "-c", _BOOTSTRAP, str(Path(fly.__file__).parents[1])],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env={name: value for name, value in os.environ.items() if self._is_inherited(name.upper())},
                bufsize=0,
                start_new_session=True,
                creationflags=getattr(subprocess, "DETACHED_PROCESS", 0),
            )
            assert launcher.stdin and launcher.stdout
            threading.Thread(target=launcher.wait, daemon=True).start()
            pipes.enter_context(launcher.stdin).write(f"{handover_line}\n".encode())
            _wait_until_ready(launcher.stdout)

    def _is_inherited(self, name: str) -> bool:
        return not name.startswith("FLY_") and (self._role.holds_key or bool(re.fullmatch(_SYSTEM_VARIABLES, name)))


class DetachedProcess:
    """The child's side. Creating it reads the handover from stdin."""

    def __init__(self) -> None:
        handover = json.loads(sys.stdin.readline())
        self.role = _ROLES[handover["role"]]
        self.settings = _parse_handover(handover)
        self._digest: str = handover["digest"]
        self._lock_path: str = handover["lock_path"]
        self._record_path = _get_record_path(self._lock_path)
        self._parent_pipe = threading.Thread(target=lambda: os.read(0, 1), daemon=True)
        self._parent_pipe.start()

    def write_record(self, **fields: str) -> None:
        """Ends the process that the record named until now."""
        record = {"pid": os.getpid(), "role": self.role.name, "digest": self._digest, **fields}
        temporary_file = Path(f"{self._record_path}.{os.getpid()}")
        temporary_file.write_text(json.dumps(record))
        temporary_file.replace(self._record_path)

    def read_record(self) -> dict[str, Any]:
        return _read_record(self._record_path)

    def is_current(self) -> bool:
        return self.read_record().get("pid") == os.getpid()

    def is_parent_waiting(self) -> bool:
        """True while the parent is still storing the work for which it started this process."""
        return self._parent_pipe.is_alive()

    def signal_ready(self) -> None:
        with suppress(OSError):
            os.write(1, b"1")

    def run_locked(self, work: Callable[[], None], has_work: Callable[[], bool]) -> None:
        """Runs `work` under the lock. Returns once there is no work, or another process has replaced this one."""
        while self.is_current():
            with try_lock(self._lock_path, timeout=_LOCK_WAIT_SECONDS) as is_held:
                if is_held:
                    work()
            # Work may be stored just as the lock is released, by an instance that still saw it held.
            if is_held and not has_work():
                break
        self.signal_ready()


def explain_unavailable(settings: Settings, is_enabled: bool) -> str | None:
    """Why no process is started. `is_enabled` is set by the server and the commands, never by the Python API."""
    if not settings.background:
        return "FLY_BACKGROUND is off"
    return None if is_enabled else "the Python API starts none"


def build_handover(role: Role, settings: Settings, lock_path: str) -> dict[str, Any]:
    """All that the process receives besides its environment."""
    source = settings.source
    return {
        "role": role.name,
        "lock_path": lock_path,
        "digest": compute_settings_digest(settings, role),
        "key": settings.key.export_secret() if role.holds_key and settings.key else None,
        "state_dir": settings.state_dir,
        "file": None if role is ALERTS else source.file,
        "values": _select_settings(source.values, role),
        "environment": _select_settings(source.environment, role),
    }


def compute_settings_digest(settings: Settings, role: Role = LIVE_EXITS) -> str:
    values = _select_settings(settings.source.values, role)
    public_values = sorted(item for item in values.items() if item[0] in _PUBLIC_SETTINGS)
    policy_source = () if role is ALERTS else (settings.source.file, settings.effective_policy.serial)
    # The deployment's file can change under the same name, as when it gains a launchpad.
    return sha256(ascii((fly.__version__, public_values, *policy_source, settings.deployment)).encode()).hexdigest()


def find_background_processes(settings: Settings, role: Role) -> tuple[list[int], bool]:
    """The pids of `role` on the state directory, for every wallet, and whether any process has these settings."""
    patterns = (os.path.join(*["*"] * depth, "background-*.json") for depth in (1, 2, 3))
    paths = sorted(path for pattern in patterns for path in glob.glob(pattern, root_dir=settings.state_dir))
    records = [_find_process(os.path.join(settings.state_dir, path)) for path in paths]
    records = [record for record in records if record.get("role") == role.name]
    digest = compute_settings_digest(settings, role) if records else None
    return [record["pid"] for record in records], any(record.get("digest") == digest for record in records)


def _select_settings(values: Mapping[str, str], role: Role) -> dict[str, str]:
    return {name: value for name, value in values.items() if name in role.setting_names}


def _parse_handover(handover: Mapping[str, Any]) -> Settings:
    """The settings that the parent started with, which the file narrows here as it does there."""
    source, parsed = SettingsSource({}), SettingsSource({})
    source.file, source.values, source.environment = handover["file"], handover["values"], handover["environment"]
    parsed.values = {name: value for name, value in source.values.items() if name in _PUBLIC_SETTINGS}
    parsed.values["FLY_STATE_DIR"] = handover["state_dir"]
    if handover["key"]:
        parsed.values["FLY_PRIVATE_KEY"] = handover["key"]
    return parse_settings(parsed)._replace(source=source)


def _get_record_path(lock_path: str) -> str:
    return lock_path.removesuffix(".lock") + ".json"


def _read_record(record_path: str) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return dict(json.loads(Path(record_path).read_bytes()))
    return {}


def _find_process(record_path: str) -> dict[str, Any]:
    """The record of a running process; empty where there is none."""
    record = _read_record(record_path)
    with suppress(FlyError):
        if "pid" in record and is_locked_exclusively(record_path.removesuffix(".json") + ".lock"):
            return record
    return {}


def _wait_until_ready(stdout: IO[bytes]) -> None:
    replies: list[bytes] = []
    reader = threading.Thread(target=lambda: replies.append(os.read(stdout.fileno(), 1)), daemon=True)
    reader.start()
    reader.join(_START_TIMEOUT_SECONDS)
    if not any(replies):
        raise FlyError("not_started", "It ended, or did not report that it was ready.")
