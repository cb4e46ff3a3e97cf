import os
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import optax
import pytest

from japols_jax.errors import InputError
from japols_jax.runtime.training import Checkpoint, per_device, train

SLOPE = np.array([2.0, -3.0], np.float32)


def batch_at(step):
    inputs = np.random.default_rng(step).normal(size=(8, 2)).astype(np.float32)
    return {"inputs": inputs, "targets": inputs @ SLOPE, "gain": np.float32(1)}


def loss(params, batch):
    return batch["gain"] * ((batch["inputs"] @ params["slope"] - batch["targets"]) ** 2).mean()


def fit(steps, batches=batch_at, **options):
    return train({"slope": np.zeros(2, np.float32)}, loss, optax.adam(0.1), batches, steps, **options)


def fit_in_turn(steps):
    @per_device
    def looped(params, batch):
        return jax.lax.map(lambda inputs: (inputs @ (params["slope"] - SLOPE)) ** 2, batch).mean()

    start = {"slope": np.zeros(2, np.float32)}
    return train(start, looped, optax.adam(0.1), lambda step: batch_at(step)["inputs"], steps)


def test_finds_a_known_optimum():
    params, losses = fit(300)
    np.testing.assert_allclose(params["slope"], SLOPE, atol=1e-3)
    assert losses.shape == (300,) and losses[-1] < 1e-5 < losses[0]


def test_an_interrupted_run_resumes_exactly(tmp_path):
    checkpoint, asked = Checkpoint(tmp_path / "state.npz", {"size": (1, 2)}, every=5), []

    def interrupted(step):
        if step == 12:
            raise KeyboardInterrupt
        return batch_at(step)

    with pytest.raises(KeyboardInterrupt):
        fit(20, interrupted, checkpoint=checkpoint)
    resumed, unbroken = fit(20, lambda step: asked.append(step) or batch_at(step), checkpoint=checkpoint), fit(20)
    assert asked == list(range(10, 20))
    np.testing.assert_array_equal(resumed.params["slope"], unbroken.params["slope"])
    np.testing.assert_array_equal(resumed.losses, unbroken.losses)


def test_refuses_a_checkpoint_of_another_run_or_a_damaged_one(tmp_path):
    path = tmp_path / "state.npz"
    fit(3, checkpoint=Checkpoint(path, {"seed": 0}))
    with pytest.raises(InputError, match="differs in seed"):
        fit(3, checkpoint=Checkpoint(path, {"seed": 1}))
    with pytest.raises(InputError, match="already had 3 steps"):
        fit(2, checkpoint=Checkpoint(path, {"seed": 0}))
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match="not a readable checkpoint"):
        fit(3, checkpoint=Checkpoint(path, {"seed": 0}))


def test_divergence_stops_the_run_and_keeps_the_last_checkpoint(tmp_path):
    checkpoint = Checkpoint(tmp_path / "state.npz", {}, every=2)
    with pytest.raises(FloatingPointError, match="step 4"):
        fit(6, lambda step: batch_at(step) | {"gain": np.float32(np.nan if step == 3 else 1)}, checkpoint=checkpoint)
    assert len(np.load(checkpoint.path)["losses"]) == 2


WORKER = """
import sys, jax, numpy as np
address, rank, out = sys.argv[1:]
jax.distributed.initialize(address, 2, int(rank), coordinator_bind_address=address,
                           cluster_detection_method="deactivate")
from test_training import fit, fit_in_turn
assert jax.device_count() == 4
np.save(out, [fit(10).params["slope"], fit_in_turn(10).params["slope"]])
"""


def test_two_processes_of_two_devices_match_one_device(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    commands = [[sys.executable, "-c", WORKER, address, str(rank), tmp_path / f"{rank}.npy"] for rank in range(2)]
    workers = [subprocess.Popen(command, env=environment, cwd=Path(__file__).parent) for command in commands]
    try:
        assert [worker.wait(180) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    found = np.concatenate([np.load(tmp_path / f"{rank}.npy") for rank in range(2)])
    np.testing.assert_allclose(found, [fit(10).params["slope"]] * 4, rtol=1e-5)
