"""Stands between kpipe or nsys and the workload: `shim.py SOCKET_FD UMASK COMMAND…`.

nsys mixes its own messages into the workload's output, copies that output into the report, and clears the umask. So
the user's three streams come here through the socket. Two lines go back: the workload's id, which is also that of its
process group, and at the end its exit status.

A program that starts under nsys dies at once if nsys's session has ended, and the session lasts as long as this
process. So it adopts whatever the workload leaves running, such as an upload, and waits for that too.
"""

import ctypes
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress

_SET_CHILD_SUBREAPER = 36  # from Linux's prctl.h


def _wait_for(pid: int) -> int:
    """Return a child's status as a shell would, and reap the orphans that end before it."""
    while (ended := os.wait())[0] != pid:
        pass
    status = os.waitstatus_to_exitcode(ended[1])
    return 128 - status if status < 0 else status


def main() -> int:
    """Run the workload."""
    channel, command = socket.socket(fileno=int(sys.argv[1])), sys.argv[3:]
    channel.set_inheritable(False)
    os.umask(int(sys.argv[2]))
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    for stop in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(stop) != signal.SIG_IGN:  # under nohup, the workload inherits that
            signal.signal(stop, lambda *_: None)
    stdin, stdout, stderr = streams = socket.recv_fds(channel, 1, 3)[1]
    for stream in streams:
        os.set_inheritable(stream, False)
    try:
        workload = subprocess.Popen(
            command, stdin=stdin, stdout=stdout, stderr=stderr, close_fds=False, start_new_session=True
        )
    except OSError as error:
        os.write(stderr, os.fsencode(f"kpipe: cannot run {command[0]}: {error.strerror}\n"))
        status = 127 if isinstance(error, FileNotFoundError) else 126
        channel.sendall(b"0\n%d\n" % status)
        return status
    for stream in streams:
        os.close(stream)
    channel.sendall(b"%d\n" % workload.pid)
    status = _wait_for(workload.pid)
    with suppress(OSError):  # kpipe may be gone
        channel.sendall(b"%d\n" % status)
    with suppress(ChildProcessError):
        while True:
            os.wait()
    return status


if __name__ == "__main__":
    sys.exit(main())
