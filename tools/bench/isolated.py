"""Runs a command that starts a peer, with only loopback to reach, and nothing left afterwards."""

import fcntl
import os
import socket
import struct
import subprocess
import sys

NAMESPACES = ["--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
SET_INTERFACE_FLAGS, UP = 0x8914, 0x1


def main() -> None:
    if sys.argv[1] != "--inside":
        os.execvp(
            "unshare", ["unshare", *NAMESPACES, sys.executable, __file__, "--inside", *sys.argv[1:]]
        )
    with socket.socket() as probe:
        fcntl.ioctl(probe, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
    # The second stops Ray from looking for an outside address.
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    # Some of Ray's graphs never finish tearing down, and it would wait 30 s for each actor.
    os.environ["RAY_CGRAPH_teardown_timeout"] = "1"  # noqa: SIM112
    sys.exit(subprocess.call(sys.argv[2:]))


if __name__ == "__main__":
    main()
