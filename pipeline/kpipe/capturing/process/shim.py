"""Stands between kpipe or nsys and the workload: `shim.py STDOUT_FD STDERR_FD REPORT_FD UMASK COMMAND…`.

nsys mixes its own messages into the workload's output, copies that output into the report, clears the umask, and can
exit before the workload does. This gives the workload the user's own streams and umask. It reports two lines: the
workload's id, which is also that of its process group, and at the end its exit status.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress


def main() -> int:
    """Run the workload, and report its status as a shell would."""
    out, err, report, umask = map(int, sys.argv[1:5])
    os.umask(umask)
    for stop in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(stop) != signal.SIG_IGN:  # under nohup, the workload inherits that
            signal.signal(stop, lambda *_: None)
    for descriptor in out, err, report:
        os.set_inheritable(descriptor, False)
    try:
        workload = subprocess.Popen(sys.argv[5:], stdout=out, stderr=err, close_fds=False, start_new_session=True)
    except OSError as error:
        os.write(err, os.fsencode(f"kpipe: cannot run {sys.argv[5]}: {error.strerror}\n"))
        status = 127 if isinstance(error, FileNotFoundError) else 126
        os.write(report, b"0\n%d\n" % status)
        return status
    os.write(report, b"%d\n" % workload.pid)
    status = workload.wait()
    status = 128 - status if status < 0 else status
    with suppress(OSError):
        os.write(report, b"%d\n" % status)
    return status


if __name__ == "__main__":
    sys.exit(main())
