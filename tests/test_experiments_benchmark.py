"""The benchmark's bookkeeping and its quick form. No test looks at a speed."""

import json
import re

import numpy as np
import pytest

from experiments import benchmark
from experiments.benchmarks.processes import CHECKOUT
from experiments.benchmarks.timing import Peer, compare
from experiments.common import Experiment
from experiments.memory import with_peak_memory
from japols_jax.errors import InputError


@pytest.mark.parametrize(("theirs", "agree"), [(1.05, True), (2.0, False), (np.nan, False)])
def test_answers_are_compared(theirs, agree):
    row = compare("work", "small", lambda: 1.0, Peer("peer", lambda: theirs, lambda a, b: abs(a - b), "apart", 0.1))
    assert row.agree is agree
    assert row.speed_up == row.peer_seconds / row.seconds


def test_peak_memory_is_that_of_the_work_alone():
    np.ones(200_000_000, np.uint8)
    _, peak = with_peak_memory(lambda: np.ones(80_000_000, np.uint8).sum())
    if peak is None:
        pytest.skip("only Linux tells")
    assert peak == pytest.approx(80, abs=20)


def test_an_unknown_group_is_refused(tmp_path):
    with pytest.raises(InputError, match="choose from lie"):
        benchmark.run(Experiment("benchmark", tmp_path, quick=True), ["everything"])
    with pytest.raises(InputError, match="--earlier must name"):
        benchmark.run(Experiment("benchmark", tmp_path, quick=True), ["earlier:tennis"])


@pytest.mark.slow
def test_the_quick_form_agrees_with_every_peer(tmp_path):
    benchmark.run(Experiment("benchmark", tmp_path, quick=True), earlier=CHECKOUT)
    saved = json.loads((tmp_path / "results.json").read_bytes())
    rows = {row["work"]: row for group in saved["groups"].values() for row in group}
    assert [row for row in rows.values() if row["agree"] is False] == []
    assert {"sl3_log", "warp", "align_jointly", "se_sync, certified", "tracking", "fit", "apply"} < set(rows)
    assert rows["run, 9 frames only"]["answers"] == "0 new compilations"
    assert rows["japols --help"]["peak_mb"] < rows["run --preset default"]["peak_mb"]
    assert len(set(re.findall(r"\d\.\d\d", saved["groups"]["earlier"][0]["answers"]))) == 1
    assert saved["hardware"]["cores"] >= 1
