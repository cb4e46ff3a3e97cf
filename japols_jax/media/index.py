"""index.html: the page that links the results of a batch's clips."""

import os
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote

from japols_jax.media.folder import Job, listed, read_job

INDEX = "index.html"
_STATES = {None: "unfinished", 0: "done", 3: "damaged"}


def write_index(path: Path, out: Path, jobs: Mapping[str, Job], command: str) -> None:
    """List `jobs`, by their folders in `out`, and after them the clips that earlier batches have left there."""
    import jinja2

    others = {folder.name: read_job(folder) for folder in sorted(out.iterdir()) if folder.name not in jobs}
    rows = [
        {"name": name, "state": _STATES.get(job.status, "failed"), "summary": job.summary, "links": _links(out / name)}
        for name, job in {**jobs, **others}.items()
        if job
    ]
    template = files(__package__).joinpath(INDEX).read_text("utf-8")
    page = jinja2.Template(template, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    path.write_text(page.render(rows=rows, command=command), "utf-8", errors="replace")


def _links(folder: Path) -> dict[str, str]:
    """The address of each result, the report first."""
    names = {name.partition("/")[0] for name in listed(folder) if not name.startswith(".")}
    ordered = sorted(names, key=lambda name: (name != "report.html", name))
    return {name: quote(os.fsencode(f"{folder.name}/{name}")) for name in ordered}
