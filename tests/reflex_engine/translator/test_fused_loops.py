"""Elementwise steps that follow each other are one loop."""

import numpy as np


def test_a_chain_of_elementwise_steps_is_one_loop_that_stores_only_its_result(bench):
    source = bench.translate(lambda view: np.any((view["q"] * view["x"] > 0) & (view["q"] + 1 < 2))).source
    assert (source.count("for "), source.count("] = ")) == (1, 1)


def test_cheap_steps_on_a_scan_need_no_timing_but_dear_ones_do(bench):
    beams = np.linspace(0, 1, 360)
    assert bench.translate(lambda view: np.any((beams * view["x"] + 1) * beams - 2 > beams)).bounded
    assert not bench.translate(lambda view: np.any(np.sin(np.exp(beams / view["x"]) / 2) / 3 > beams)).bounded
