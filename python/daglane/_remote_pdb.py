"""pdb in an actor, which has no terminal. `daglane debug` connects one through a Unix socket."""

from __future__ import annotations

import contextlib
import io
import os
import pdb
import secrets
import shlex
import socket
import struct
import sys
import threading
from types import FrameType
from typing import IO, cast

from daglane import _context, _core

# The actor shows one socket, so its threads wait at their breakpoints in turn.
_listening = threading.Lock()


class _Terminal(io.TextIOBase):
    """The user's end may go at any moment, and that must not raise in the actor's code."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._reader = connection.makefile(encoding="utf-8", errors="replace")

    def write(self, text: str, /) -> int:
        with contextlib.suppress(OSError):
            self._connection.sendall(text.encode(errors="backslashreplace"))
        return len(text)

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        with contextlib.suppress(OSError, ValueError):
            return self._reader.readline(size)
        return ""

    def hang_up(self) -> None:
        self._reader.close()
        self._connection.close()


class _RemotePdb(pdb.Pdb):
    """Leaving it lets the actor go on, where leaving a plain pdb would end the program."""

    def __init__(self, terminal: _Terminal) -> None:
        file = cast(IO[str], terminal)
        super().__init__(
            stdin=file, stdout=file, skip=["daglane", "daglane.*"], nosigint=True, readrc=False
        )
        self._terminal = terminal

    def set_continue(self) -> None:
        super().set_continue()
        if not self.breaks:
            self.message("The actor goes on.")
            self._terminal.hang_up()

    def do_quit(self, arg: str) -> bool:
        """q(uit): Remove all breakpoints, and let the actor go on."""
        self.clear_all_breaks()
        self.set_continue()
        return True

    do_q = do_exit = do_EOF = do_quit

    def do_interact(self, arg: str) -> None:
        """Not available in an actor."""
        self.error("interact needs the actor's own terminal. Put ! before a statement to run it.")


def _user_of(connection: socket.socket) -> int:
    credentials = struct.Struct("iII")
    _, user, _ = credentials.unpack(
        connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, credentials.size)
    )
    return int(user)


def _accept_own_user(listener: socket.socket) -> socket.socket:
    """Anybody can connect to an abstract socket, and pdb runs whatever it is sent."""
    while True:
        connection, _ = listener.accept()
        if _user_of(connection) == os.geteuid():
            return connection
        connection.close()


def await_debugger(frame: FrameType, header: str | None) -> None:
    """Waits for `daglane debug`, and gives it pdb in that frame."""
    assert _context.of_worker is not None
    actor, node = _context.of_worker.actor_name or "", _context.of_worker.node
    address = os.environ["DAGLANE_ADDRESS"]
    command = shlex.join(["daglane", "debug", "--address", address, "--", actor])
    place = f"{frame.f_code.co_filename}:{frame.f_lineno}"
    # A debugger that is attached already stops here too.
    attached = getattr(sys.gettrace(), "__self__", None)
    if isinstance(attached, _RemotePdb):
        attached.set_trace(frame)
        return
    name = f"daglane-pdb-{secrets.token_hex(16)}"
    with _listening, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"\0{name}")
        listener.listen()
        _core.show_breakpoint(f"waits at a breakpoint, {place!a}", f"@{name}")
        print(
            f"daglane: waiting at a breakpoint, {place}. To attach, run on node {node}: {command}",
            file=sys.stderr,
        )
        try:
            connection = _accept_own_user(listener)
        finally:
            _core.show_breakpoint("", "")
    debugger = _RemotePdb(_Terminal(connection))
    if header is not None:
        debugger.message(header)
    debugger.set_trace(frame)
