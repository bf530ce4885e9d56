"""Numbers recalled from memory, in unconfirmed.json. They are no evidence of parity with MATLAB."""

import json

import numpy as np
import pytest

from numfeat import matlab as m
from tests.matlab.common import MEAS, PARITY, SPECIES

RECALLED = json.loads((PARITY / "unconfirmed.json").read_text())


def test_assigned_cost_and_prior():
    Mdl = m.fitcdiscr(MEAS, SPECIES)
    Mdl.Cost[1, 2] = 10
    assert m.confusionmat(Mdl.Y, m.resubPredict(Mdl).label).C.tolist() == RECALLED["cost"]["values"]
    Mdl.Cost, Mdl.Prior = [], [1, 1, 5]
    assert (
        m.confusionmat(Mdl.Y, m.resubPredict(Mdl).label).C.tolist() == RECALLED["prior"]["values"]
    )


def test_quadratic_resubloss():
    losses = [
        m.fitcdiscr(X, SPECIES, DiscrimType="quadratic").resubLoss() for X in (MEAS, MEAS[:, :2])
    ]
    assert losses == pytest.approx(list(RECALLED["quadratic_resubLoss"]["values"].values()))


def test_stratified_kfoldloss():
    m.rng(0)
    c = m.cvpartition(SPECIES, "KFold", 10)
    models = [
        m.fitcdiscr(MEAS[:, :2], SPECIES, DiscrimType=kind)
        for kind in ("linear", "quadratic", "diagQuadratic")
    ]
    losses = [m.kfoldLoss(m.crossval(Mdl, "CVPartition", c)) for Mdl in models]
    assert losses == pytest.approx(list(RECALLED["stratified_kfoldLoss"]["values"].values()))


def test_class_counts_without_stratification():
    m.rng(0)
    c = m.cvpartition(SPECIES, "KFold", 5, "Stratify", False)
    counts = [np.unique_counts(SPECIES[c.test(i)]).counts.tolist() for i in (1, 2)]
    assert counts == RECALLED["nonstratified_counts"]["values"]


def test_bartletts_statistic():
    linear, quadratic = (
        m.fitcdiscr(MEAS, SPECIES, DiscrimType=kind) for kind in ("linear", "quadratic")
    )
    statistic = 147 * linear.LogDetSigma - 49 * quadratic.LogDetSigma.sum()
    assert statistic == pytest.approx(RECALLED["bartlett"]["values"], abs=5e-5)
