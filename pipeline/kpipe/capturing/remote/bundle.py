"""Packs what a remote capture sends: the working folder, and the part of kpipe that runs there."""

import io
import os
import shutil
import subprocess
import tarfile
import tempfile
import tomllib
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import IO

from kpipe.core import credentials
from kpipe.core.errors import KpipeError
from kpipe.store import folder, manifest

MOST_BYTES = 2 << 30
_HEAD_BYTES = 4096
_MOST_NAMED = 20

_MAIN = "import runpy, sys\nsys.argv.pop(0)\nrunpy.run_module(sys.argv[0], run_name='__main__', alter_sys=True)\n"


def _not_ignored(root: Path) -> list[Path]:
    if not shutil.which("git"):
        raise KpipeError("--on needs git here, to tell which files .gitignore leaves out")
    listing = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    result = subprocess.run(["git", *listing], cwd=root, capture_output=True)
    if result.returncode or not result.stdout:  # no repository, or a folder that one ignores: lend it an empty one
        with tempfile.TemporaryDirectory(prefix="kpipe-") as empty:
            subprocess.run(["git", "init", "--quiet", "--bare", empty], capture_output=True)
            result = subprocess.run(
                ["git", f"--git-dir={empty}", "--work-tree=.", *listing], cwd=root, capture_output=True
            )
    if result.returncode:
        raise KpipeError(f"git could not list {root}: {result.stderr.decode(errors='replace').strip()}")
    return [root / os.fsdecode(name) for name in dict.fromkeys(result.stdout.split(b"\0")) if name]


def working_files(root: Path = Path()) -> Iterator[Path]:
    """Yield the files that git would not ignore, less kpipe's own runs."""
    paths = _not_ignored(root)
    runs = {path.parent for path in paths if path.name == manifest.FILE_NAME and folder.is_run(path.parent)}
    for path in paths:
        if runs.isdisjoint(path.parents):
            if path.is_symlink() or path.is_file():
                yield path
            elif path.is_dir():  # a submodule
                yield from working_files(path)


@dataclass(frozen=True)
class Files:
    """The files that are sent, and the files and folders that are kept back because they look like credentials."""

    sent: list[Path]
    kept: list[str]

    @property
    def notice(self) -> str:
        """The sentence that says what is kept back."""
        more = f" and {len(self.kept) - _MOST_NAMED:,} more" if len(self.kept) > _MOST_NAMED else ""
        names = ", ".join(self.kept[:_MOST_NAMED]) + more
        return f"These look like credentials, and are not sent unless --send names them: {names}."


def _head(path: Path) -> bytes:
    if path.is_symlink():  # only the link is sent
        return b""
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _named_files(name: str) -> list[Path]:
    path = Path(os.path.relpath(name))
    if ".." in path.parts or not path.exists():
        raise KpipeError(f"--send {name}: there is no such file or folder in the working folder")
    return sorted(each for each in path.rglob("*") if not each.is_dir()) if path.is_dir() else [path]


def choose_files(also: Sequence[str]) -> Files:
    """Sort the working folder's files. Those in `also` are sent whatever they are, and even if git ignores them."""
    sent = dict.fromkeys(path for name in also for path in _named_files(name))
    kept = set()
    for path in working_files():
        if path not in sent and (holder := credentials.holder_of(path, _head(path))):
            kept.add(str(holder) if holder == path else f"{holder}/")
        else:
            sent[path] = None
    return Files(sorted(sent), sorted(kept))


def pack(files: Sequence[Path], out: IO[bytes]) -> None:
    """Write files of the working folder as a tar.gz."""
    sizes = {path: path.lstat().st_size for path in files}
    if sum(sizes.values()) > MOST_BYTES:
        raise KpipeError(
            f"the working folder holds more than {MOST_BYTES >> 30} GiB, the most that --on sends. "
            f"List what need not travel in .gitignore; the largest is {max(sizes, key=sizes.__getitem__)}."
        )
    with tarfile.open(fileobj=out, mode="w:gz", compresslevel=1) as archive:
        for path in sizes:
            archive.add(path)


def pack_kpipe() -> bytes:
    """Return a zip of a folder that Python can run as `python FOLDER MODULE ARGUMENTS…`."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        archive.writestr("__main__.py", _MAIN)
        archive.write(str(import_module("pynvml").__file__), "pynvml.py")
        for package in "kpipe", "kpipe.kernels", "kpipe.queries", tomllib.__name__:  # Python 3.10 lacks the last
            root, inside = Path(str(import_module(package).__file__)).parent, package.replace(".", "/")
            for path in root.rglob("*"):
                name = f"{inside}/{path.relative_to(root).as_posix()}"
                if path.suffix in (".py", ".toml") and name not in archive.NameToInfo:
                    archive.write(path, name)
    return packed.getvalue()
