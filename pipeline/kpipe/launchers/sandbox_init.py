"""Runs a command where all that it writes is thrown away: `sandbox_init.py SETTINGS COMMAND…`.

The command gets its own mounts, network, processes and IPC from Linux's namespaces. It sees every file system through
an overlay whose upper layer is in memory. Root needs no user namespace, and so keeps the privilege that restricted
counters take. This is a script, which imports only the standard library. sandbox.py describes its settings.
"""

import ctypes
import fcntl
import json
import os
import re
import shutil
import signal
import socket
import struct
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

NOT_MADE = 125  # the exit status if there is no sandbox. The command has not been started then.

# From Linux's sched.h, mount.h, sockios.h and if.h.
_NEW_MOUNTS, _NEW_IPC, _NEW_USERS, _NEW_PIDS, _NEW_NETWORK = 0x20000, 0x8000000, 0x10000000, 0x20000000, 0x40000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 0x1, 0x20, 0x1000, 0x4000, 0x40000
_SET_INTERFACE_FLAGS, _INTERFACE_UP = 0x8914, 0x1
_NO_SUID_DEV_OR_EXEC = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC  # statvfs and mount give these the same bits

_DEVICES = re.compile(r"null|zero|full|u?random|nvidia.*|dri|dxg|kfd|gdrdrv|nv(map|gpu|host.*)")
_NOT_MIRRORED = Path("/proc"), Path("/sys"), Path("/dev")
_LARGEST_COPY = 16 << 20
_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int, doing: str) -> None:
    if result:
        raise OSError(ctypes.get_errno(), f"{doing}: {os.strerror(ctypes.get_errno())}")


def _mount(source: str | Path, target: Path, kind: str = "", flags: int = 0, options: str = "") -> None:
    encoded = os.fsencode(source), os.fsencode(target), kind.encode()
    _check(_libc.mount(*encoded, ctypes.c_ulong(flags), os.fsencode(options)), f"mounting {kind or source}")


def _mount_points() -> list[Path]:
    """Return the mount points, each before those inside it."""
    fields = (line.split(b" ")[4] for line in Path("/proc/self/mountinfo").read_bytes().splitlines())
    unescaped = (re.sub(rb"\\([0-7]{3})", lambda found: bytes([int(found[1], 8)]), field) for field in fields)
    return sorted({Path(os.fsdecode(each)) for each in unescaped})


def _enter_namespaces() -> bool:
    """Return whether that took a user namespace. The user keeps the same ids in it."""
    wanted, user, group = _NEW_MOUNTS | _NEW_IPC | _NEW_PIDS | _NEW_NETWORK, os.geteuid(), os.getegid()
    if not _libc.unshare(wanted):
        return False
    _check(_libc.unshare(wanted | _NEW_USERS), "making namespaces")
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    return True


class _Mirror:
    """Builds a copy of the whole tree of files, in a tmpfs that it mounts on the empty folder `scratch`."""

    def __init__(self, scratch: Path, is_users: bool) -> None:
        self._points = _mount_points()
        self._scratch, self._layers = scratch, 0
        self._options = ["userxattr", ""] if is_users else ["redirect_dir=on", ""]  # old kernels lack these
        _mount("tmpfs", scratch, "tmpfs", options="size=25%")
        self.root = scratch / "root"
        self.root.mkdir()

    def inside(self, path: Path) -> Path:
        return self.root / path.relative_to("/")

    def overlay(self, folder: Path) -> bool:
        """Try to cover a folder with an overlay. That does not reach into the mounts inside it."""
        self._layers += 1
        upper, work = self._scratch / f"upper{self._layers}", self._scratch / f"work{self._layers}"
        upper.mkdir()
        work.mkdir()
        shutil.copymode(folder, upper)
        descriptor = os.open(folder, os.O_PATH)  # so that no comma or colon in its name has to be escaped
        try:
            layers = f"lowerdir=/proc/self/fd/{descriptor},upperdir={upper},workdir={work}"
            for option in self._options:
                with suppress(OSError):
                    _mount("overlay", self.inside(folder), "overlay", options=f"{layers},{option}".rstrip(","))
                    return True
        finally:
            os.close(descriptor)
        return False

    def read_only(self, path: Path) -> None:
        """Show the real file or folder, and all that is mounted in it, without the right to write."""
        _mount(path, self.inside(path), flags=_BIND | _RECURSIVE)
        for point in [path, *(each for each in self._points if path in each.parents)]:
            target = self.inside(point)
            with suppress(OSError):  # another mount may hide it
                kept = os.statvfs(target).f_flag & _NO_SUID_DEV_OR_EXEC
                _mount("", target, flags=_REMOUNT | _BIND | _READ_ONLY | kept)
            if os.access(target, os.F_OK) and not self._is_read_only(target):
                raise RuntimeError(f"{point} cannot be made read-only")

    @staticmethod
    def _is_read_only(target: Path) -> bool:
        with suppress(OSError):
            return bool(os.statvfs(target).f_flag & os.ST_RDONLY)
        return False

    def _file(self, path: Path) -> None:
        target = self.inside(path)
        if target.exists():  # it is a mount point in an overlay
            self.read_only(path)
        elif path.stat().st_size > _LARGEST_COPY:
            target.touch()
            self.read_only(path)
        else:
            shutil.copy2(path, target)

    def _folder(self, folder: Path) -> None:
        """In a user namespace, a folder with mounts in it takes no overlay. Then each of its entries gets its own."""
        self.inside(folder).mkdir(exist_ok=True)
        within = [point for point in self._points if folder in point.parents]
        if self.overlay(folder):
            for point in within:
                if not any(other in point.parents for other in within):
                    self.add(point)
        elif within:
            for entry in folder.iterdir():
                self.add(entry)
        else:
            self.read_only(folder)

    def add(self, path: Path) -> None:
        """Mirror a path. Sockets and pipes are left out, since they lead to programs outside."""
        with suppress(OSError):  # what cannot be mirrored is missing in the sandbox, which does no harm
            if path in _NOT_MIRRORED or path == self._scratch:
                self.inside(path).mkdir(exist_ok=True)
            elif path.is_symlink():
                self.inside(path).symlink_to(path.readlink())
            elif path.is_dir():
                self._folder(path)
            elif path.is_file():
                self._file(path)

    def add_own_folders(self, folders: list[Path]) -> None:
        """A user's overlay cannot copy other people's folders upwards, so a folder below such ones needs its own."""
        for folder in sorted({each.resolve() for each in folders}):
            is_mirrored = not any(folder.is_relative_to(each) for each in _NOT_MIRRORED)
            if is_mirrored and not any(folder in point.parents for point in self._points):
                with suppress(OSError):
                    self.overlay(folder)

    def add_system(self) -> None:
        """Add /proc, /sys, and of the devices only the GPUs and the harmless ones."""
        _mount("proc", self.inside(Path("/proc")), "proc", _NO_SUID_DEV_OR_EXEC)
        self.read_only(Path("/sys"))
        devices = self.inside(Path("/dev"))
        _mount("tmpfs", devices, "tmpfs", options="mode=755,size=16m")
        for entry in Path("/dev").iterdir():
            if entry.is_symlink():
                (devices / entry.name).symlink_to(entry.readlink())
            elif _DEVICES.fullmatch(entry.name):
                (devices / entry.name).mkdir() if entry.is_dir() else (devices / entry.name).touch()
                _mount(entry, devices / entry.name, flags=_BIND | _RECURSIVE)
        self.add(Path("/dev/shm"))
        with suppress(OSError):  # nsys starts its target on a terminal of its own
            (devices / "pts").mkdir()
            _mount("devpts", devices / "pts", "devpts", options="newinstance,ptmxmode=0666")
            (devices / "ptmx").symlink_to("pts/ptmx")


def _build(settings: dict[str, Any], is_users: bool) -> None:
    """Move this process into the mirror."""
    working = Path.cwd()
    _mount("", Path("/"), flags=_RECURSIVE | _PRIVATE)
    mirror = _Mirror(Path(settings["scratch"]), is_users)
    mirror.add(Path("/"))
    mirror.add_system()
    if is_users:
        named = [Path(os.environ[name]) for name in ("HOME", "TMPDIR") if name in os.environ]
        mirror.add_own_folders([working, Path("/var/tmp"), *named])
    outbox = Path(settings["outbox"])
    _mount(outbox, mirror.inside(outbox), flags=_BIND)
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _INTERFACE_UP))
    os.chroot(mirror.root)
    os.chdir(working)
    for name, text in settings["files"].items():
        with suppress(OSError):
            Path(name).write_text(text, "utf-8")


def _status(waited: int) -> int:
    status = os.waitstatus_to_exitcode(waited)
    return 128 - status if status < 0 else status


def _run(command: list[str], before_ending: list[str]) -> int:
    """Run the command as the first process of the namespace, whose end is that of all the others."""

    def end(*_: object) -> None:
        if before_ending:
            subprocess.run(before_ending)
        os._exit(128 + signal.SIGTERM)

    signal.signal(signal.SIGTERM, end)
    try:
        child = subprocess.Popen(command, close_fds=False)
    except OSError as error:
        print(f"cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        return 127
    while (ended := os.wait())[0] != child.pid:
        pass  # an orphan has ended
    return _status(ended[1])


def main() -> int:
    """Make the sandbox and run the command. SIGINT is for the command alone, and SIGTERM ends everything."""
    settings = json.loads(sys.argv[1])
    signal.signal(signal.SIGINT, lambda *_: None)
    try:
        is_users = _enter_namespaces()
        if first := os.fork():
            signal.signal(signal.SIGTERM, lambda *_: os.kill(first, signal.SIGTERM))
            return _status(os.waitpid(first, 0)[1])
        _build(settings, is_users)
    except (OSError, RuntimeError) as error:
        print(getattr(error, "strerror", None) or error, file=sys.stderr)
        return NOT_MADE
    return _run(sys.argv[2:], settings["before_ending"])


if __name__ == "__main__":
    sys.exit(main())
