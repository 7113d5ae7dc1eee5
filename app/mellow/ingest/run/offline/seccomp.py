"""Has Linux ask Mellow before a program connects or listens. See seccomp_unotify(2)."""

import ctypes
import errno
import fcntl
import os
import platform
import re
import socket
import struct
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class _Machine(NamedTuple):
    """An architecture's audit code, and its numbers for three system calls."""

    audit_arch: int
    seccomp: int
    connect: int
    listen: int


_MACHINE = {
    "x86_64": _Machine(0xC000003E, seccomp=317, connect=42, listen=50),
    "aarch64": _Machine(0xC00000B7, seccomp=277, connect=203, listen=201),
}.get(platform.machine())
_IO_URING_SETUP = 425
_PIDFD_OPEN = 434
_PIDFD_GETFD = 438
_PR_SET_NO_NEW_PRIVS = 38
_SET_MODE_FILTER = 1
_NEW_LISTENER = 8
_WAIT_KILLABLE_RECV = 32
_LOAD = 0x20
_JUMP_IF_EQUAL = 0x15
_RETURN = 0x06
_ALLOW = 0x7FFF0000
_NOTIFY = 0x7FC00000
_FAIL = 0x00050000
_RECEIVE = 0xC0502100
_SEND = 0xC0182101
_CONTINUE = 1
_NOTIFICATION = struct.Struct("=QIIiIQ6Q")
_RESPONSE = struct.Struct("=QqiI")
_LONGEST_ADDRESS = 28


class Syscall(NamedTuple):
    """A `connect` or a `listen` for which a thread of the program is waiting."""

    id: int
    thread: int
    is_connect: bool
    descriptor: int
    address_pointer: int

    @property
    def process(self) -> int:
        status = Path(f"/proc/{self.thread}/status").read_bytes()
        return int(re.findall(rb"\nTgid:\s*(\d+)", status)[0])

    @property
    def program_name(self) -> str:
        with suppress(OSError):
            return Path(f"/proc/{self.process}/comm").read_text(errors="replace").strip()
        return "a process"

    def shares_our_network(self) -> bool:
        return Path(f"/proc/{self.thread}/ns/net").samefile("/proc/self/ns/net")

    def socket(self) -> socket.socket:
        """A duplicate of the program's socket."""
        return socket.socket(fileno=_copy_descriptor(self.process, self.descriptor))

    def address(self) -> tuple[str, int] | None:
        """Where it wants to connect, if that is an IP address."""
        with Path(f"/proc/{self.thread}/mem").open("rb", buffering=0) as memory:
            raw = os.pread(memory.fileno(), _LONGEST_ADDRESS, self.address_pointer)
        family = int.from_bytes(raw[:2], sys.byteorder)
        port = int.from_bytes(raw[2:4], "big")
        if family == socket.AF_INET:
            return socket.inet_ntop(family, raw[4:8]), port
        if family == socket.AF_INET6:
            return socket.inet_ntop(family, raw[8:24]), port
        return None


def install() -> int | None:
    """Filter the calling thread and all that it starts.

    Returns the file descriptor on which their calls arrive, or None where the system does not allow
    it.
    """
    if sys.platform != "linux" or not _MACHINE or sys.maxsize < 2**32:
        return None
    try:
        # A container may allow the filter and forbid this, without which the filter is no use.
        with socket.socket() as probe:
            os.close(_copy_descriptor(os.getpid(), probe.fileno()))
    except OSError:
        return None
    # A BPF program. Each row is: operation, rows to skip if true, rows to skip if false, operand.
    instructions = [
        (_LOAD, 0, 0, 4),  # The architecture.
        (_JUMP_IF_EQUAL, 0, 4, _MACHINE.audit_arch),
        (_LOAD, 0, 0, 0),  # The system call's number.
        (_JUMP_IF_EQUAL, 3, 0, _MACHINE.connect),
        (_JUMP_IF_EQUAL, 2, 0, _MACHINE.listen),
        (_JUMP_IF_EQUAL, 2, 0, _IO_URING_SETUP),
        (_RETURN, 0, 0, _ALLOW),
        (_RETURN, 0, 0, _NOTIFY),
        # io_uring connects unseen. Its users fall back on plain calls.
        (_RETURN, 0, 0, _FAIL | errno.ENOSYS),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *one) for one in instructions))
    program = ctypes.create_string_buffer(
        struct.pack("HP", len(instructions), ctypes.addressof(code))
    )
    with suppress(OSError):
        return _add_filter(_MACHINE, ctypes.addressof(program))
    # Only an administrator may filter a program that could gain privileges, as with sudo.
    ctypes.CDLL(None).prctl(*map(ctypes.c_ulong, (_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)))
    with suppress(OSError):
        return _add_filter(_MACHINE, ctypes.addressof(program))
    return None


def receive(notify_fd: int) -> Syscall | None:
    """The next system call that is waiting, or None if its caller has gone meanwhile."""
    assert _MACHINE
    notification = bytearray(_NOTIFICATION.size)
    try:
        fcntl.ioctl(notify_fd, _RECEIVE, notification)
    except OSError:
        return None
    call_id, thread, _, number, _, _, descriptor, pointer, *_ = _NOTIFICATION.unpack(notification)
    return Syscall(call_id, thread, number == _MACHINE.connect, descriptor & 0xFFFFFFFF, pointer)


def allow(notify_fd: int, call: Syscall) -> None:
    """Let the kernel carry out the call."""
    with suppress(OSError):
        fcntl.ioctl(notify_fd, _SEND, _RESPONSE.pack(call.id, 0, 0, _CONTINUE))


def finish(notify_fd: int, call: Syscall, error: int) -> None:
    """End the call in the kernel's place, with this errno or 0."""
    with suppress(OSError):
        fcntl.ioctl(notify_fd, _SEND, _RESPONSE.pack(call.id, 0, -error, 0))


def _add_filter(machine: _Machine, program: int) -> int:
    # From Linux 5.19 on, a signal need not interrupt a call that Mellow is working on.
    with suppress(OSError):
        flags = _NEW_LISTENER | _WAIT_KILLABLE_RECV
        return _system_call(machine.seccomp, _SET_MODE_FILTER, flags, program)
    return _system_call(machine.seccomp, _SET_MODE_FILTER, _NEW_LISTENER, program)


def _copy_descriptor(process: int, descriptor: int) -> int:
    handle = _system_call(_PIDFD_OPEN, process, 0)
    try:
        return _system_call(_PIDFD_GETFD, handle, descriptor, 0)
    finally:
        os.close(handle)


def _system_call(*arguments: int) -> int:
    result: int = ctypes.CDLL(None, use_errno=True).syscall(*map(ctypes.c_long, arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
