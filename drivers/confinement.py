"""Has the kernel shut a process in, for good: Landlock for files, seccomp for all else, and limits on memory."""

import contextlib
import errno
import fcntl
import os
import resource
import site
import sys
import sysconfig
import termios
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import msgspec

from reflexarc.drivers.errors import UsageError

MOST_MEMORY_BYTES = min(4 << 30, max(1 << 30, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 4))
MOST_FILE_BYTES = 256 << 20
MOST_OPEN_FILES = 256

_MADV_HWPOISON = 100
_KEPT_VARIABLES = ("LANG", "LC_ALL", "LC_CTYPE", "LD_LIBRARY_PATH", "PATH", "PYTHONHOME", "PYTHONPATH", "TZ")
_SYSTEM_PATHS = """
    /lib /lib64 /usr/lib /usr/lib64 /usr/local/lib /usr/share/fonts /usr/share/zoneinfo /etc/ld.so.cache /etc/localtime
    /etc/mime.types /dev/urandom /proc/cpuinfo /sys/devices/system/cpu
"""
# What is not here fails with EPERM: sockets, new processes and threads, scheduling, and changes of owner or mode.
_HARMLESS_CALLS = """
    read readv pread64 write writev pwrite64 lseek close dup dup2 dup3 pipe pipe2 fsync fdatasync ftruncate flock
    sendfile fadvise64 recvfrom sendto shutdown getsockname getsockopt
    stat fstat lstat newfstatat statx access faccessat faccessat2 readlink readlinkat getdents64 getcwd chdir
    mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2 umask
    brk mmap mremap munmap mprotect futex membarrier
    poll ppoll select pselect6 epoll_create1 epoll_ctl epoll_wait epoll_pwait
    clock_gettime clock_getres gettimeofday time nanosleep clock_nanosleep pause alarm setitimer getitimer
    timer_create timer_settime timer_gettime timer_delete
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend sigaltstack restart_syscall
    getpid getppid gettid getuid geteuid getgid getegid getrandom getrusage getrlimit times uname sysinfo
    sched_getaffinity sched_yield getcpu exit exit_group
"""


class Walls(msgspec.Struct, frozen=True):
    """Unless `are_required`, a kernel that lacks them is no error, and the process gets what there is."""

    are_required: bool = True
    scratch: str = ""
    readable: tuple[str, ...] = ()


def clean_environment(scratch: str = "") -> dict[str, str]:
    """For a process that is to be confined. Removing a key later would leave it in the process's memory."""
    kept = {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}
    single_threaded = dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"], "1")
    return kept | single_threaded | {"PYTHONUSERBASE": site.getuserbase(), "HOME": scratch, "TMPDIR": scratch}


@cache
def obstacles() -> dict[str, str]:
    """Why this computer cannot confine a process, by the mechanism that it lacks."""
    import py_landlock

    found = {}
    try:
        py_landlock.get_abi_version()
    except py_landlock.LandlockError as error:
        found["Landlock"] = str(error)
    try:
        import pyseccomp  # noqa: F401
    except (OSError, RuntimeError) as error:
        found["seccomp"] = str(error)
    return found


def check_possible(what: str) -> None:
    for mechanism, why in obstacles().items():
        raise UsageError(
            f"{what} cannot be confined, because this computer has no {mechanism} ({why}); "
            "to run it with your own rights, give --trust-programs"
        )


def confine(walls: Walls) -> None:
    restrict_files(walls)
    restrict_calls()


def restrict_files(walls: Walls) -> None:
    """This holds for the calling thread and those that it starts later, so there must be no other yet."""
    from py_landlock import AccessFs, Landlock

    if walls.are_required:
        check_possible("this code")
    with contextlib.suppress(OSError):  # when memory runs out, this process is the first to go
        Path("/proc/self/oom_score_adj").write_text("1000")
    _limit_resources()
    if walls.scratch:
        os.chdir(walls.scratch)
    if "Landlock" in obstacles():
        return
    rules = Landlock(strict=False)  # an older kernel knows fewer kinds of access, which seccomp makes up for
    for path in (*_libraries(), *map(Path, walls.readable)):
        if path.exists():
            rules.add_path_rule(path, access=AccessFs.READ_FILE | (AccessFs.READ_DIR if path.is_dir() else AccessFs(0)))
    rules.add_path_rule(os.devnull, access=AccessFs.READ_FILE | AccessFs.WRITE_FILE | AccessFs.TRUNCATE)
    if walls.scratch:
        rules.allow_read_write(walls.scratch).add_path_rule(walls.scratch, access=AccessFs.REFER)
    rules.apply()


def _libraries() -> Iterator[Path]:
    package = Path(__file__).parent.parent
    yield from (package, *package.iterdir())  # in a checkout, its folders are links
    yield from map(Path, (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()))
    yield from (Path(sys.base_prefix, "lib"), *map(Path, _SYSTEM_PATHS.split()))


def _limit_resources() -> None:
    for kind, most in {
        resource.RLIMIT_AS: MOST_MEMORY_BYTES,
        resource.RLIMIT_FSIZE: MOST_FILE_BYTES,
        resource.RLIMIT_NOFILE: MOST_OPEN_FILES,
        resource.RLIMIT_CORE: 0,
    }.items():
        ceiling = resource.getrlimit(kind)[1]
        resource.setrlimit(kind, (most if ceiling == resource.RLIM_INFINITY else min(most, ceiling),) * 2)


def restrict_calls() -> None:
    """This holds for all of the process's threads."""
    if "seccomp" in obstacles():
        return
    from pyseccomp import ALLOW, EQ, ERRNO, LT, MASKED_EQ, Arg, Attr, SyscallFilter

    calls = SyscallFilter(ERRNO(errno.EPERM))
    calls.set_attr(Attr.CTL_TSYNC, 1)
    for name in _HARMLESS_CALLS.split():
        calls.add_rule(ALLOW, name)
    for name in ("kill", "tgkill"):
        calls.add_rule(ALLOW, name, Arg(0, EQ, os.getpid()))
    calls.add_rule(ALLOW, "prlimit64", Arg(0, EQ, 0), Arg(2, EQ, 0))  # only to read its own
    calls.add_rule(ALLOW, "madvise", Arg(2, LT, _MADV_HWPOISON))  # by which root can take pages from every process
    # Not F_SETFL or FIONBIO: a descriptor that it shares with the cycle must never come to block.
    for command in (fcntl.F_GETFD, fcntl.F_SETFD, fcntl.F_GETFL, fcntl.F_DUPFD_CLOEXEC):
        calls.add_rule(ALLOW, "fcntl", Arg(1, EQ, command))
    for command in (termios.FIOCLEX, termios.FIONCLEX):
        calls.add_rule(ALLOW, "ioctl", Arg(1, EQ, command))
    # Before Linux 6.2, Landlock lets a file that may only be read be opened with O_TRUNC.
    for name, flags in (("open", 1), ("openat", 2)):
        for mask, value in ((os.O_TRUNC, 0), (os.O_ACCMODE, os.O_WRONLY), (os.O_ACCMODE, os.O_RDWR)):
            calls.add_rule(ALLOW, name, Arg(flags, MASKED_EQ, mask, value))
    calls.load()
