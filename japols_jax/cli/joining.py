"""`--coordinator`: one command as several processes that start together, and end together if one of them fails."""

import os
import re
import socket
import subprocess
import sys
import traceback
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NoReturn

from japols_jax.cli.terminal import FAILED
from japols_jax.errors import InputError

START_SECONDS = 120
SILENT_SECONDS = 20
_LAST_SECONDS = 7 * 24 * 3600
"""The others wait this long for the first process's serial work, as long as it is alive."""
_LOST = "another process has stopped or cannot be reached: see its message, or check --coordinator, then run all again"
_FATAL = b"JAX distributed service detected fatal errors"

# On losing a peer JAX ends the process from C++ with a stack dump, so only another process can put that in one line.
_LOG_FILTER = f"""
import sys
log = []
for line in sys.stdin.buffer:
    if {_FATAL!r} in line:
        sys.exit({f"japols: {_LOST}"!r})
    if not line.startswith(b"[Gloo] Rank"):
        log.append(line)
sys.stderr.buffer.writelines(log)
"""


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--coordinator", type=_address, metavar="HOST:PORT", help="share the work; process 0 listens here")
    add("--process", type=_place, metavar="I/N", help="this is process I of N, from 0; default: Slurm's")


def _address(text: str) -> tuple[str, int]:
    if not (found := re.fullmatch(r"([\w.-]+):(\d{1,5})", text)) or not 0 < int(found[2]) < 65536:
        raise ArgumentTypeError(f"{text!r} is not a host and a port, such as 127.0.0.1:29400")
    return found[1], int(found[2])


def _place(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"(\d{1,6})/(\d{1,6})", text)) or int(found[1]) >= int(found[2]):
        raise ArgumentTypeError(f"{text!r} is not a number from 0 and a larger count, such as 0/2")
    return int(found[1]), int(found[2])


def _own_place(args: Namespace) -> tuple[int, int]:
    """This process's number and how many there are."""
    if not args.coordinator:
        raise InputError("--process needs --coordinator: add the address at which process 0 is to listen")
    try:
        # The step's count, unlike SLURM_NTASKS, is set only where srun has really started that many.
        return args.process or _place(f"{os.environ['SLURM_PROCID']}/{os.environ['SLURM_STEP_NUM_TASKS']}")
    except (KeyError, ArgumentTypeError):
        raise InputError("--coordinator needs this process's number: add --process I/N, or start with srun") from None


def is_first(args: Namespace) -> bool:
    """Whether this is the process that writes the result and the summary: number 0, or the only one."""
    return not args.process or args.process[0] == 0


def same_checkpoints(paths: Iterable[Path]) -> None:
    """Refuse to resume from a checkpoint that only some processes have."""
    from japols_jax import cluster

    sizes = [path.stat().st_size for path in sorted(paths) if path.exists()]
    cluster.agree(sizes, "see different checkpoints: put --out on a file system that all share")


def together(args: Namespace, command: Callable[[Namespace], int], explain: Callable[[BaseException], int]) -> NoReturn:
    """Join the other processes, run `command` and exit. `explain` prints an error's line and gives its status."""
    args.process = rank, count = _own_place(args)
    if rank == 0:
        _check_address(*args.coordinator)
    log_filter = _filter_native_log()
    try:
        status = _joined(args, command, rank, count)
    # An ordinary exit would wait for the others, which are waiting for this one.
    except (InputError, OSError, KeyboardInterrupt) as error:
        log_filter.kill()
        os._exit(explain(error))
    except Exception as error:
        if re.search(r"\b(gloo|nccl|coordination)", str(error), re.IGNORECASE):
            # JAX may be noticing the same loss just now. Through the filter, the line is printed only once.
            log_filter.communicate(_FATAL + b"\n")
        else:
            traceback.print_exc()
        os._exit(FAILED)
    sys.exit(status)


def _joined(args: Namespace, command: Callable[[Namespace], int], rank: int, count: int) -> int:
    import jax

    from japols_jax import cluster
    from japols_jax.cli.cache import use_compilation_cache

    use_compilation_cache()
    # That service would swallow the SIGTERM of `kill` and `scancel`.
    jax.config.update("jax_enable_preemption_service", False)
    address = "{}:{}".format(*args.coordinator)
    jax.distributed.initialize(
        address,
        count,
        rank,
        # Left to itself JAX listens on every interface, and asks cloud metadata servers where it is.
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
        initialization_timeout=START_SECONDS,
        heartbeat_timeout_seconds=SILENT_SECONDS,
        shutdown_timeout_seconds=_LAST_SECONDS,
    )
    if len({len(jax.local_devices(process)) for process in range(count)}) > 1:
        raise InputError("the processes have different numbers of devices: give each the same number")
    given = {name: value for name, value in vars(args).items() if name not in ("process", "typed")}
    cluster.agree(sorted(given.items()), "were given different commands: let only --process differ")
    status = command(args)
    jax.distributed.shutdown()
    return status


def _check_address(host: str, port: int) -> None:
    # JAX crashes on an address that it cannot have.
    try:
        socket.create_server((host, port)).close()
    except OSError as error:
        raise InputError(
            f"process 0 cannot listen at {host}:{port} ({error.strerror}): name its own host, and a free port"
        ) from error


def _filter_native_log() -> subprocess.Popen[bytes]:
    """Send what C++ prints through `_LOG_FILTER`. What Python writes goes straight out."""
    command = [sys.executable, "-I", "-S", "-c", _LOG_FILTER]
    log_filter = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True)
    assert log_filter.stdin
    sys.stdout, sys.stderr = (os.fdopen(os.dup(stream), "w", 1, errors="backslashreplace") for stream in (1, 2))
    for stream in (1, 2):
        os.dup2(log_filter.stdin.fileno(), stream)
    return log_filter
