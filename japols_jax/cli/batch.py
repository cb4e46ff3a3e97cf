"""Several clips in one command. Each has its own folder, and fails or is skipped on its own."""

import json
import os
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path

from japols_jax.cli.joining import is_first
from japols_jax.cli.terminal import BAD_INPUT, DAMAGED, DONE, FAILED, explain, report, say
from japols_jax.errors import InputError
from japols_jax.media.folder import Job, listed, output_folder, read_job, write_job
from japols_jax.media.index import INDEX, write_index
from japols_jax.media.reading import list_videos
from japols_jax.media.summary import counted

Work = Callable[[Namespace], int]
"""A command for the one clip `args.input`. It may leave a sentence on the result in `args.summary`."""

_NO_SETTINGS = {"inputs", "out", "overwrite", "typed", "coordinator", "process", "json"}
_WORST_FIRST = (FAILED, BAD_INPUT, DAMAGED, DONE)


def is_batch(args: Namespace) -> bool:
    return len(args.inputs) > 1 or bool(list_videos(args.inputs[0]))


def each(args: Namespace, work: Work) -> int:
    """Do `work` for the one input, or for every clip of a batch, and return the worst exit status."""
    if not is_batch(args):
        return work(_with(args, input=args.inputs[0]))
    clips = _named([clip for path in args.inputs for clip in list_videos(path) or [path]], args.out)
    jobs = {name: _with(args, input=path, out=args.out / name, process=None) for name, path in clips.items()}
    replace = args.overwrite or listed(args.out) <= {INDEX}
    ended: dict[str, Job] = {}
    interrupted = False
    with output_folder(args.out, [INDEX], [], replace) if is_first(args) else nullcontext(args.out) as folder:
        try:
            for name in _own(args, list(jobs), folder):
                say(f"{jobs[name].input} ({list(jobs).index(name) + 1} of {len(jobs)})")
                ended[name] = _do(jobs[name], work)
        except KeyboardInterrupt:
            if not ended:
                raise
            interrupted = True
        if is_first(args):
            missing = Job("", None, "") if interrupted else Job("", BAD_INPUT, "Another process has printed why.")
            ended = {name: ended.get(name) or _earlier(job) or missing for name, job in jobs.items()}
            write_index(folder / INDEX, args.out, ended, args.typed)
    if interrupted:
        raise KeyboardInterrupt
    statuses = [BAD_INPUT if job.status is None else job.status for job in ended.values()]
    if is_first(args):
        done, damaged = statuses.count(DONE), statuses.count(DAMAGED)
        tally = f"{done} done, {damaged} damaged, {len(statuses) - done - damaged} failed"
        say(f"{counted(len(statuses), 'clip')}: {tally}. Open {args.out / INDEX} to see them.")
    return min(statuses, key=_WORST_FIRST.index, default=DONE)


def _own(args: Namespace, names: list[str], folder: Path) -> Iterator[str]:
    """This process's clips. It ends once every process has been through its own."""
    if not args.process:
        yield from names
        return
    from japols_jax import cluster

    cluster.agree(names, cluster.OTHER_FOOTAGE)
    cluster.shared_folder(args.out, folder)
    with cluster.apart():
        yield from names[args.process[0] :: args.process[1]]


def _do(args: Namespace, work: Work) -> Job:
    earlier = _earlier(args)
    if earlier and earlier.status in (DONE, DAMAGED) and not args.overwrite:
        say(f"Skipped: it is finished in {args.out}.")
        return earlier
    # What this same job has left unfinished is no result to protect.
    args = _with(args, overwrite=args.overwrite or bool(earlier), job=_identity(args), summary="")
    try:
        job = Job(args.job, work(args), args.summary)
        write_job(args.out, job)
        return job
    except Exception as error:
        return Job(args.job, report(error, args.input), explain(error))


def _earlier(args: Namespace) -> Job | None:
    """How this same job ended, if its folder holds results of it."""
    job = read_job(args.out)
    return job if job and job.identity == _identity(args) else None


def _identity(args: Namespace) -> str:
    """Everything that decides a clip's results: the settings, and the state of each file that is read."""
    settings = {name: value for name, value in vars(args).items() if name not in _NO_SETTINGS}
    return json.dumps(
        settings, sort_keys=True, default=lambda value: _stamp(value) if isinstance(value, Path) else str(value)
    )


def _stamp(path: Path) -> list[object]:
    try:
        files = [file.stat() for file in (path.glob("[!.]*") if path.is_dir() else [path]) if file.is_file()]
    except OSError:  # The reader will say what is wrong.
        files = []
    return [path.name, sum(file.st_size for file in files), max((file.st_mtime_ns for file in files), default=0)]


def _named(paths: Sequence[Path], out: Path) -> dict[str, Path]:
    """The clips by the names of their folders, which must differ on file systems that ignore case too."""
    clips: dict[str, Path] = {}
    seen: dict[str, Path] = {}
    for path in paths:
        name = Path(os.path.abspath(path)).name if os.path.isdir(path) else path.stem  # noqa: PTH100, PTH112
        if not name.strip(".") or name.casefold() == INDEX:
            raise InputError(f"the results of {path} cannot be put in a folder called {name!r}: rename it")
        if name.casefold() in seen:
            raise InputError(f"{seen[name.casefold()]} and {path} would share {out / name}: rename or leave out one")
        clips[name] = seen[name.casefold()] = path
    folders = {(out / name).resolve() for name in clips}
    for path in paths:
        if inside := folders & {path.resolve(), *path.resolve().parents}:
            raise InputError(f"results in {min(inside)} could write over the input {path}: choose another --out")
    return clips


def _with(args: Namespace, **changes: object) -> Namespace:
    return Namespace(**vars(args) | changes)
