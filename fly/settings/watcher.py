"""A running instance signs under the intersection of the settings that it started with and its file's current ones."""

import threading
from contextlib import suppress

from fly.core.errors import FlyError
from fly.core.files import MAX_FILE_BYTES
from fly.settings import Settings, parse_settings
from fly.settings.source import SettingsSource
from fly.settings.state_dir import resolve_state_dir

_KEY_NAMES = ("FLY_PRIVATE_KEY", "FLY_KEYSTORE")


class SettingsWatcher:
    def __init__(self, initial: Settings) -> None:
        self.initial = self.current = initial
        self._content: bytes | None = None
        self._is_loaded = False
        self._lock = threading.Lock()

    def reload(self) -> Settings:
        """Compares the file's content, since two saves can share a timestamp."""
        source = self.initial.source
        if source.file is None or self.initial.key is None:
            return self.current
        with self._lock:
            content = _read_content(source.file)
            # The cause of an error may lie in another file, which the settings only name.
            if not self._is_loaded or content != self._content or self.current.file_error:
                self.current = self._load(source.file)
                self._content, self._is_loaded = content, content == _read_content(source.file)  # not while it is saved
            return self.current

    def _load(self, file: str) -> Settings:
        try:
            source = SettingsSource(self.initial.source.environment, file)
            mode_error = self._restore_mode(source)
            if self.initial.is_paper:
                source.remove_key_settings()
            elif not any(name in source for name in _KEY_NAMES):  # even if its password is still set, which is invalid
                return self.current._replace(is_key_removed=True, file_error=None)
            resolve_state_dir(source)
            is_same = source.values == self.initial.source.values
            settings = self.initial if is_same else _intersect_settings(self.initial, parse_settings(source))
            return settings._replace(file_error=mode_error) if mode_error else settings
        except FlyError as error:
            message = f"The settings file is invalid, so only exits are sent until it is corrected. {error.message}"
            return self.current._replace(file_error=message)

    def _restore_mode(self, source: SettingsSource) -> str | None:
        """An instance stays paper or real until it ends. Returns an error where `source` had the other mode."""
        if ("FLY_PAPER" in source) == self.initial.is_paper:
            return None
        if self.initial.is_paper:
            source.values["FLY_PAPER"] = self.initial.source.values["FLY_PAPER"]
            change = "no longer sets FLY_PAPER, and this instance trades only on paper"
        else:
            del source.values["FLY_PAPER"]
            change = "now sets FLY_PAPER, and this instance trades real funds"
        return f"The settings file {change}. Only its exits are sent until it is restarted."


def _read_content(path: str) -> bytes | None:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(MAX_FILE_BYTES)
    return None


def _intersect_settings(initial: Settings, edited: Settings) -> Settings:
    initial_limits, edited_limits = initial.effective_policy, edited.effective_policy
    return initial._replace(
        effective_policy=initial_limits._replace(
            policy=initial_limits.policy.intersect(edited_limits.policy),
            expires_at=min(initial_limits.expires_at, edited_limits.expires_at),
            constraints=(edited_limits.policy,),
        ),
        enable_writes=initial.enable_writes and edited.enable_writes and bool(edited_limits.policy.max_per_tx),
        require_envelope=initial.require_envelope or edited.require_envelope,
        dry_run=initial.dry_run or edited.dry_run,
        is_key_removed=not _has_same_key(initial, edited),
    )


def _has_same_key(initial: Settings, edited: Settings) -> bool:
    if all(initial.source.values.get(name) == edited.source.values.get(name) for name in _KEY_NAMES):
        return True  # without unlocking a keystore that does not state its address
    return initial.key is not None and edited.key is not None and initial.key.address == edited.key.address
