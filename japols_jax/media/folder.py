"""The output folder: results arrive together or not at all, and only our own files are ever replaced."""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from japols_jax.errors import InputError
from japols_jax.media.images import list_images
from japols_jax.runtime.atomic import atomic

MANIFEST = ".japols-files.json"
STAGING = ".japols-partial-"
JOB = ".japols-job.json"


class Job(NamedTuple):
    """What a batch notes in a clip's folder, to know on its next run whether the clip is finished."""

    identity: str
    """Equal for two jobs that would give the same results."""
    status: int | None
    """The exit status; None if the job has not ended, or some of its files have gone since."""
    summary: str


@contextmanager
def output_folder(
    out: Path, patterns: Collection[str], inputs: Collection[Path], overwrite: bool, job: str | None = None
) -> Iterator[Path]:
    """Yield a hidden folder to write in; when the block succeeds, its files replace the results in `out`.

    Refuses at once if files matching `patterns` would land on `inputs`, on somebody else's files, or, without
    `overwrite`, beside earlier results. After an error or a kill in the block, `out` holds what it held before.
    It also refuses a folder that another run is using. The results are marked with the identity `job`.
    """
    _protect_inputs(out, patterns, inputs)
    with _held(out):
        ours = _our_files(out, overwrite)
        our_folders = {PurePosixPath(name).parent for name in ours} - {PurePosixPath()}
        for pattern in patterns:
            # Files that a user has put among our frames stand in the way only if a frame takes their name.
            if PurePosixPath(pattern).parent not in our_folders:
                _protect_others(out, _names(out, pattern), ours)
        staging = Path(tempfile.mkdtemp(prefix=STAGING, dir=out))
        try:
            yield staging
            if job:
                write_job(staging, Job(job, None, ""))
            # Ctrl-C reaches only the main thread, so it cannot stop the move half-way.
            with ThreadPoolExecutor(1) as pool:
                pool.submit(_publish, staging, out, overwrite).result()
        finally:
            shutil.rmtree(staging, ignore_errors=True)


@contextmanager
def _held(out: Path) -> Iterator[None]:
    """Make the folder and lock it. The system frees the lock when the process ends, however that happens."""
    created = [folder for folder in (out, *out.parents) if not folder.exists()]
    out.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            descriptor = os.open(out, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            with suppress(OSError):  # Some network file systems have no locks.
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise InputError(f"{out} is in use by another run: wait for it, or choose another --out") from None
        stack.callback(_remove_if_empty, created)
        yield


def write_job(out: Path, job: Job) -> None:
    with atomic(out / JOB) as path:
        path.write_text(json.dumps(job._asdict()))


def read_job(out: Path) -> Job | None:
    """The job whose results `out` holds, if a batch wrote them."""
    try:
        job = Job(**json.loads((out / JOB).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
    return job if JOB in (present := listed(out)) and present == _manifest(out) else job._replace(status=None)


def check_model_path(out: Path, inputs: Collection[Path], overwrite: bool) -> None:
    """Refuse, before any work, a model file that could not or must not be written."""
    if out.is_dir():
        raise InputError(f"--out {out} is a folder: name the model's file, such as {out / 'scene.japols'}")
    if out.resolve() in _read(inputs):
        raise InputError(f"--out {out} would write over the input: choose another file")
    if out.exists() and not overwrite:
        raise InputError(f"{out} already exists: add --overwrite to replace it, or choose another --out")
    nearest = next(folder for folder in out.absolute().parents if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"{nearest} is not a folder that can be written to: choose another --out")


def _publish(staging: Path, out: Path, overwrite: bool) -> None:
    old, new = _our_files(out, overwrite), _names(staging, "**/*")
    _protect_others(out, new, old)
    # Claimed first, so that after a kill in the next lines every file is still known to be ours.
    _write_manifest(out, old | new)
    for folder in {(out / name).parent for name in new}:
        folder.mkdir(parents=True, exist_ok=True)
    for name in old - new:
        (out / name).unlink()
    for name in sorted(new):  # The job comes first, and says that it has not ended.
        (staging / name).replace(out / name)
    _write_manifest(out, new)
    _remove_if_empty({out / folder for name in old - new for folder in PurePosixPath(name).parents})
    for abandoned in out.glob(f"{STAGING}*"):
        shutil.rmtree(abandoned, ignore_errors=True)


def _our_files(out: Path, overwrite: bool) -> set[str]:
    ours = listed(out)
    if ours - {JOB} and not overwrite:
        raise InputError(f"{out} already holds results: add --overwrite to replace them, or choose another --out")
    return ours


def listed(out: Path) -> set[str]:
    """The files that the manifest names and that are still there, inside `out`."""
    named = _manifest(out)
    folders = {PurePosixPath(name).parts[0] for name in named if "/" in name} - {"/", ".."}
    return named and named & _names(out, "*").union(*(_names(out, f"{folder}/**/*") for folder in folders))


def _manifest(out: Path) -> set[str]:
    try:
        return set(json.loads((out / MANIFEST).read_bytes()))
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return set()


def _write_manifest(out: Path, names: set[str]) -> None:
    with atomic(out / MANIFEST) as path:
        path.write_text(json.dumps(sorted(names), indent=0))


def _names(folder: Path, pattern: str) -> set[str]:
    return {"/".join(path.parts[len(folder.parts) :]) for path in folder.glob(pattern) if path.is_file()}


def _protect_others(out: Path, names: set[str], ours: set[str]) -> None:
    for name in sorted(names - ours):
        if os.path.lexists(out / name):
            raise InputError(f"{out / name} was not written by japols: move it away, or choose another --out")


def _protect_inputs(out: Path, patterns: Collection[str], inputs: Collection[Path]) -> None:
    if out.exists() and not out.is_dir():
        raise InputError(f"--out {out} is a file: name a folder")
    files = listed(out).union(*(_names(out, pattern) for pattern in patterns))
    folders = {out, *((out / pattern).parent for pattern in patterns)}
    touched = {path.resolve() for path in (*folders, *(out / name for name in files))}
    if shared := touched & _read(inputs):
        raise InputError(f"--out {out} would write over the input {min(shared)}: choose another folder")


def _read(inputs: Collection[Path]) -> set[Path]:
    """The inputs and the frames in those that are folders, with links followed."""
    return {part.resolve() for path in inputs for part in (path, *(list_images(path) if path.is_dir() else ()))}


def _remove_if_empty(folders: Iterable[Path]) -> None:
    for folder in sorted(folders, reverse=True):
        with suppress(OSError):
            folder.rmdir()
