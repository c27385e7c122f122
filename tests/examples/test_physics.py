"""The N-body, Monte Carlo and sparse examples against what is known of their answers."""

import h5py
import numpy as np
import pytest

from tests.examples.test_examples import printed

pytestmark = pytest.mark.slow


def test_the_star_cluster_keeps_its_energy(tmp_path):
    printed("nbody.py", "--stars", 60, "--steps", 100, "--log", tmp_path / "log", ranks=2)
    times, energies = np.loadtxt(tmp_path / "log", delimiter=",", skiprows=1).T
    assert times == pytest.approx(np.arange(1, 101) / 100)
    assert energies[0] < 0
    assert energies == pytest.approx(energies[0], rel=1e-3)


def test_the_magnet_agrees_with_onsagers_solution(tmp_path):
    printed("ising.py", "--size", 64, "--steps", 600, "--output", tmp_path / "ising.h5")
    with h5py.File(tmp_path / "ising.h5") as file:
        energy, order = file["energy"][100:].mean(), file["magnetization"][100:].mean()
    assert energy == pytest.approx(-1.7456, abs=0.01)
    assert order == pytest.approx((1 - np.sinh(1) ** -4) ** (1 / 8), abs=0.01)


def test_the_groundwater_solver_solves_its_system(tmp_path):
    printed("groundwater.py", "--size", 9, "--output", tmp_path / "x.npy", ranks=2)
    head = np.pad(np.load(tmp_path / "x.npy").reshape(9, 9, 9), 1)
    resistance = np.pad(np.broadcast_to(10.0 ** (np.arange(9) // 4), (9, 9, 9)).T, 1, "edge")
    outflow = sum(
        2 * (head - np.roll(head, side, axis)) / (resistance + np.roll(resistance, side, axis))
        for axis in range(3)
        for side in (-1, 1)
    )
    assert outflow[1:-1, 1:-1, 1:-1] == pytest.approx(np.ones((9, 9, 9)))
