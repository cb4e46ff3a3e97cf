"""The wheel as users get it: built from the source archive, then installed and run away from the checkout."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from configparser import ConfigParser
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    # A copy, because setuptools would ship whatever an earlier build's egg-info lists.
    source = tmp_path_factory.mktemp("source")
    for folder in ("japols_jax", "experiments", "tests"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, source)
    call(sys.executable, "-m", "build", "--no-isolation", source)
    (built,) = source.glob("dist/*.whl")
    return built


def test_the_wheel_is_small_and_holds_the_whole_package_and_nothing_else(wheel):
    files = (path for path in ROOT.glob("japols_jax/**/[!.]*") if path.is_file() and path.suffix != ".pyc")
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert shipped == {path.relative_to(ROOT).as_posix() for path in files}
    assert {"japols_jax/py.typed", "japols_jax/__init__.pyi"} <= shipped
    assert wheel.stat().st_size < 10_000_000


def test_the_installed_command_runs_the_demo(wheel, tmp_path):
    site = tmp_path / "site"
    call(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-compile", "--target", site, wheel)
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert call(sys.executable, "-c", "import japols_jax; print(japols_jax.__file__)", **options).startswith(str(site))
    scores = json.loads(call(site / "bin/japols", "demo", "--out", "demo", **options).splitlines()[-1])
    assert scores["f"] > 0.85
    assert len(list(tmp_path.glob("demo/masks/*.png"))) == scores["truth_frames"]
    assert (tmp_path / "demo/panorama.png").is_file() and (tmp_path / "demo/report.html").is_file()


def normalised(names):
    return {name.lower().replace("_", "-") for name in names}


def declared(key, section="options.extras_require"):
    setup = ConfigParser()
    setup.read(ROOT / "setup.cfg")
    return normalised(re.findall(r"^[\w-]+", setup[section][key], re.MULTILINE))


def imported(folder):
    """The distributions that a folder's code imports, at the top of a file or in a function."""
    modules = set()
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                modules |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                modules.add(node.module.partition(".")[0])
    ours = {"japols_jax", "experiments", *(path.stem for path in ROOT.glob("tests/*.py"))}
    providers = packages_distributions()
    return normalised(providers.get(module, [module])[0] for module in modules - ours - sys.stdlib_module_names)


def test_the_declared_dependencies_are_those_that_are_imported():
    # One is named only to rule out a release, and tifffile imports the other.
    plain = declared("install_requires", "options") - {"ml-dtypes", "imagecodecs"}
    assert imported("japols_jax") == plain | declared("pretrained")
    assert imported("experiments") - plain == declared("peers")
    assert imported("tests") <= plain | declared("test")
