"""This process's one connection to a daemon."""

from __future__ import annotations

import atexit
import contextlib
import os
import select
import sys
import threading
from typing import Any, TextIO

from daglane import _core
from daglane.exceptions import InvalidArgumentError

# A write of this many characters fits in a pipe that has any room at all.
_PIECE = 1000


def _is_full(stream: TextIO) -> bool:
    """Whether it has a descriptor, on which no room comes within a moment."""
    poller = select.poll()
    try:
        poller.register(stream, select.POLLOUT)
    except (OSError, TypeError):
        return False
    return not poller.poll(250)


class _Connection:
    def __init__(self, session: _core.Session, log_to_driver: bool) -> None:
        self.session = session
        # Actors whose handles have been sent to other processes, which may use them at any time.
        self.shared: set[_core.Actor] = set()
        self._closed = False
        self._printer = threading.Thread(
            target=self._print_logs, args=(log_to_driver,), name="daglane-logs", daemon=True
        )
        self._printer.start()

    def _print_logs(self, wanted: bool) -> None:
        while (text := self.session.next_log()) is not None:
            # Standard error may have been closed.
            with contextlib.suppress(OSError, ValueError):
                if wanted:
                    self._print(text)

    def _print(self, text: str) -> None:
        """Prints through sys.stderr, so that a notebook shows it, and never blocks in a write.

        A thread that is blocked there holds the stream's lock, and Python could then not exit.
        """
        start = 0
        while start < len(text):
            stream = sys.stderr
            if _is_full(stream):
                if self._closed:
                    return
                continue
            end = text.rfind("\n", start, start + _PIECE) + 1 or start + _PIECE
            print(text[start:end], end="", file=stream, flush=True)
            start = end

    def close(self) -> None:
        try:
            self.session.close()
        finally:
            self._closed = True
            self._printer.join()


_lock = threading.RLock()
_connection: _Connection | None = None


def init(
    address: str | None = None,
    *,
    token_file: str | os.PathLike[str] = "",
    tls_ca: str | os.PathLike[str] = "",
    ignore_reinit_error: bool = False,
    log_to_driver: bool = True,
) -> None:
    """Connects to a daemon. The first use of anything else does this too.

    Args:
        address: "unix:PATH", "HOST:PORT", or "default" for the socket of a plain `daglaned`. If it
            and DAGLANE_ADDRESS are unset, it starts a private daemon that ends with this process.
        token_file: For HOST:PORT, the daemon's token. The default is DAGLANE_TOKEN_FILE.
        tls_ca: Use TLS, and trust the authorities in this file. The default is DAGLANE_TLS_CA.
        ignore_reinit_error: Do nothing if already connected, rather than raise.
        log_to_driver: Copy what this process's actors print to its standard error.
    """
    global _connection
    with _lock:
        if _connection is None:
            # Ray's name for a cluster that is running already.
            given = "default" if address == "auto" else address
            given = given or os.environ.get("DAGLANE_ADDRESS", "")
            opened = _core.Session(given, os.fspath(token_file), os.fspath(tls_ca))
            _connection = _Connection(opened, log_to_driver)
        elif not ignore_reinit_error:
            raise InvalidArgumentError(
                "Daglane is connected already. Call daglane.shutdown() first."
            )


def is_initialized() -> bool:
    """Whether this process is connected to a daemon."""
    return _connection is not None


@atexit.register
def shutdown() -> None:
    """Ends this process's actors and graphs, but not detached ones, and then its private daemon."""
    global _connection
    with _lock:
        closing, _connection = _connection, None
    if closing is not None:
        closing.close()


def session(address: str | None = None) -> _core.Session:
    """The current session. If there is none, it is opened at `address`."""
    with _lock:
        init(address, ignore_reinit_error=True)
        assert _connection is not None
        return _connection.session


def address() -> str:
    """That of this process's daemon, for `daglane --address` or another process's `init`."""
    return session().address


def keep_until_shutdown(actor: _core.Actor) -> None:
    if (connection := _connection) is not None:
        connection.shared.add(actor)


def nodes() -> list[dict[str, Any]]:
    """The `name`, `host`, `gpus` (UUIDs) and `labels` of each node that answers.

    The daemon's own node is first.
    """
    return [
        {"name": name, "host": host, "gpus": gpus, "labels": labels}
        for name, host, gpus, _, labels in session().nodes()
    ]


def host_of(node: str) -> str:
    """The host at which the other nodes reach that one."""
    addresses = {name: address for name, _, _, address, _ in session().nodes()}
    return addresses[node].rpartition(":")[0].strip("[]")


def is_detached(lifetime: str | None, name: str | None, replace: bool = False) -> bool:
    if lifetime not in (None, "non_detached", "detached"):
        raise InvalidArgumentError(f"lifetime must be 'detached' or None, not {lifetime!r}.")
    if lifetime == "detached" and not name:
        raise InvalidArgumentError("lifetime='detached' needs a name, by which others can find it.")
    if replace and lifetime != "detached":
        raise InvalidArgumentError("replace=True needs lifetime='detached'.")
    return lifetime == "detached"
