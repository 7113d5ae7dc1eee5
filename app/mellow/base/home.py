"""Where Mellow keeps its files. All of them are private to the user."""

import hashlib
import os
import re
import stat
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

import platformdirs

from mellow.base.errors import UsageError

LOG_NAME = "activity.db"
# A Unix socket's whole path must fit in 104 bytes on macOS.
_LONGEST_SOCKET_FOLDER = 80
MOUNT_TABLE = Path("/proc/self/mounts")
# As macOS's `mount` prints it: //me@nas/home on /Volumes/home (smbfs, nodev, nosuid)
_MOUNT_LINE = re.compile(r"^.+? on (/.*) \((\w+)[^(]*\)$", re.MULTILINE)
_NETWORK_TYPES = frozenset(
    {"nfs", "nfs4", "cifs", "smb3", "smbfs", "9p", "afs", "ceph", "lustre", "gpfs", "beegfs"}
    | {"fuse.sshfs", "fuse.glusterfs", "afpfs", "webdav"}
)


@dataclass(frozen=True, slots=True)
class Home:
    """The two folders that hold a user's settings and data."""

    config_folder: Path
    data_folder: Path

    @classmethod
    def at(cls, folder: Path) -> Self:
        """Returns a home that keeps everything in one folder."""
        folder = typed_path(str(folder)).resolve()
        return cls(folder, folder)

    @classmethod
    def find(cls) -> Self:
        """Returns the home in MELLOW_HOME, or else in the platform's usual folders."""
        folder = os.environ.get("MELLOW_HOME")
        if folder:
            return cls.at(Path(folder))
        return cls(platformdirs.user_config_path("mellow"), platformdirs.user_data_path("mellow"))

    @property
    def settings_file(self) -> Path:
        return self.config_folder / "config.toml"

    @property
    def agents_folder(self) -> Path:
        return self.config_folder / "agents"

    @property
    def requests_folder(self) -> Path:
        return self.config_folder / "requests"

    @property
    def drafts_folder(self) -> Path:
        return self.data_folder / "drafts"

    @property
    def log_file(self) -> Path:
        return self.data_file(LOG_NAME)

    def data_file(self, name: str) -> Path:
        """Returns the path of a file in the data folder, and creates the folder if need be."""
        try:
            make_private_folder(self.data_folder)
        except OSError as error:
            raise UsageError(
                f"Cannot create {self.data_folder}: {error.strerror}. "
                "Set MELLOW_HOME to a folder that you can write to."
            ) from error
        return self.data_folder / name

    @property
    def run_path(self) -> Path:
        """Where `run_folder` is, or will be."""
        return _fit_for_sockets(self.data_folder / "run")

    def run_folder(self) -> Path:
        """Creates and returns the folder for the sockets and locks of running processes."""
        self.data_file("run")
        folder = self.run_path
        folder.mkdir(mode=0o700, exist_ok=True)
        found = folder.lstat()
        if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode):
            raise UsageError(f"{folder} is not your own folder. Remove it, or set MELLOW_HOME.")
        if found.st_mode & 0o077:
            folder.chmod(0o700)
        return folder


@cache
def _fit_for_sockets(folder: Path) -> Path:
    """Returns the folder, or one under /tmp if it cannot hold Unix sockets.

    Its path may be too long. A network file system has no sockets, or shows those of other machines
    as dead.
    """
    if len(bytes(folder)) <= _LONGEST_SOCKET_FOLDER and not network_file_system(folder):
        return folder
    # Not TMPDIR: every process must arrive at the same folder, whatever its environment.
    name = hashlib.sha256(bytes(folder)).hexdigest()[:16]
    return Path("/tmp") / f"mellow-{os.getuid()}-{name}"


def network_file_system(path: Path) -> str | None:
    """Returns the type of the path's file system if it is a network one, or else None."""
    try:
        types = _mount_types()
    except OSError:
        return None
    found = next((types[str(up)] for up in path.resolve().parents if str(up) in types), None)
    return found if found in _NETWORK_TYPES else None


def _mount_types() -> dict[str, str]:
    """Returns the file system type of each mount point. A later mount hides an earlier one."""
    if sys.platform == "darwin" and not MOUNT_TABLE.exists():
        return dict(_MOUNT_LINE.findall(_output_of_mount()))
    table = MOUNT_TABLE.read_text(errors="surrogateescape")
    return {_unescaped(point): kind for _, point, kind, *_ in map(str.split, table.splitlines())}


@cache
def _output_of_mount() -> str:
    return os.fsdecode(subprocess.run(["/sbin/mount"], capture_output=True).stdout)


def _unescaped(point: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), point)


def typed_path(text: str) -> Path:
    """Returns a path that a user typed, with ~ expanded.

    Path.expanduser would raise for a typo such as ~Downloads.
    """
    return Path(os.path.expanduser(text.strip()))  # noqa: PTH111


def make_private_folder(path: Path) -> None:
    """Creates the folder and any missing parents, all for the user alone."""
    if not path.is_dir():
        make_private_folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)


def open_private(path: Path, flags: int = os.O_RDWR) -> int:
    """A descriptor of the file, which is created for the user alone if it is missing."""
    return os.open(path, flags | os.O_CREAT, 0o600)


def write_private(path: Path, data: bytes, *, replace: bool = True) -> None:
    """Writes the file whole or not at all. Without `replace`, an existing file wins."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with os.fdopen(open_private(draft), "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if replace:
            draft.replace(path)
        else:
            path.hardlink_to(draft)
    except FileExistsError:
        pass
    finally:
        draft.unlink(missing_ok=True)


def file_version(path: Path) -> tuple[int, ...]:
    """A value that changes whenever the file does."""
    try:
        found = path.stat()
    except OSError:
        return ()
    return found.st_ino, found.st_mtime_ns, found.st_size
