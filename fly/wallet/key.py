"""Holds a private key. In the server only the signer calls `sign_digest`."""

import json
import threading
from collections.abc import Callable

from fly.core.errors import FlyError, ParseError
from fly.core.files import FileAccessError, FileTooLargeError, read_text_file
from fly.core.redact import protect_key
from fly.evm.hashing import is_address
lazy from fly.evm.eth_imports import BACKEND, SECPK1_N, PrivateKey
lazy from fly.evm.transaction import Signature
lazy from fly.wallet import keystore

PAPER_PREFIX = "paper:"


class Key:
    id_prefix = ""  # of prepared ids and transaction hashes: PAPER_PREFIX for the stand-in of paper trading

    def __init__(
        self, secret: bytes | Callable[[], bytes], claimed_address: str | None = None, retries_unlock: bool = False
    ) -> None:
        self._secret = secret
        self._retries_unlock = retries_unlock
        self._address = claimed_address
        self._unlocked: PrivateKey | FlyError | None = None
        self._lock = threading.Lock()

    @classmethod
    def from_keystore(cls, path: str, password: str | Callable[[], str], default_address: str | None = None) -> Key:
        """Checks the file now and unlocks it on first use.

        A callable `password` is called at each attempt to unlock. `default_address` is for a file that names none.
        """
        try:
            content = json.loads(read_text_file(path, 100_000))
            encrypted = keystore.EncryptedKey.parse(content)
        except FileAccessError:
            raise ParseError("must be the path of a readable keystore file") from None
        except FileTooLargeError:
            raise ParseError("names a file that is not JSON of at most 100 kB") from None
        except json.JSONDecodeError as error:
            raise ParseError(f"names a file that is not JSON of at most 100 kB (line {error.lineno})") from None
        except ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError:
            raise ParseError("is not a version 3 keystore (scrypt or PBKDF2, with AES-128-CTR)") from None
        claimed = "0x" + str(content.get("address", "")).lower().removeprefix("0x")
        address = claimed if is_address(claimed) else default_address
        get_password = password if callable(password) else lambda: password
        return cls(lambda: encrypted.decrypt_key(get_password()), address, callable(password))

    @property
    def claimed_address(self) -> str | None:
        """The address, where it is known without unlocking."""
        return self._address

    @property
    def address(self) -> str:
        return self._address or self.unlock()

    def unlock(self) -> str:
        """The key's true address. Raises FlyError for a wrong password."""
        self._get_private_key()
        return str(self._address)

    def sign_digest(self, digest: bytes) -> Signature:
        return Signature(*self._get_private_key().sign_msg_hash(digest).vrs)

    def _get_private_key(self) -> PrivateKey:
        previous = self._unlocked
        with self._lock:
            # A fixed password would fail again. Threads that waited for a failed attempt share its error.
            is_retry = self._retries_unlock and isinstance(previous, FlyError) and self._unlocked is previous
            if self._unlocked is None or is_retry:
                try:
                    self._unlocked = self._load_private_key()
                except FlyError as error:
                    self._unlocked = error
            unlocked = self._unlocked
        if isinstance(unlocked, FlyError):
            raise FlyError(unlocked.code, unlocked.message)
        return unlocked

    def _load_private_key(self) -> PrivateKey:
        secret = self._secret() if callable(self._secret) else self._secret
        protect_key(secret)
        if not 0 < int.from_bytes(secret) < SECPK1_N:
            raise FlyError("bad_keystore", "The keystore holds no valid private key.")
        key = PrivateKey(secret, BACKEND)
        if self._address not in (None, key.public_key.to_address()):
            raise FlyError("bad_keystore", "The keystore's key is not that of the address in it or in FLY_WALLET.")
        self._address = key.public_key.to_address()
        return key

    def export_secret(self) -> str:
        """In hexadecimal, for the pipe to the background process and for nothing else."""
        return self._get_private_key().to_bytes().hex()

    def __repr__(self) -> str:
        return "Key()"
