"""`lengths` through pipelines and searches, against hmmlearn called on each fold by itself."""

import numpy as np
import pytest
import sklearn
from hmmlearn import hmm as theirs
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

import fwdbwd as fb
from fwdbwd.hmmlearn import hmm, lengths_by_row

LENGTHS = [50, 30, 0, 40]
X = np.random.default_rng(0).normal(3 * (np.arange(120) // 10 % 2))[:, None]
SCALED = (X - X.mean()) / X.std()


def new_model():
    return hmm.GaussianHMM(2, random_state=0)


def new_pipeline():
    return Pipeline([("scale", StandardScaler()), ("hmm", new_model())])


def as_hmmlearn(model):
    peer = theirs.GaussianHMM(2)
    peer.startprob_, peer.transmat_, peer.means_ = model.startprob_, model.transmat_, model.means_
    peer.covars_ = model.covars_[:, 0]
    return peer


@pytest.mark.parametrize(
    ("routing", "to_fit", "to_score"),
    [(False, "y", "y"), (False, "hmm__lengths", "y"), (True, "lengths", "lengths")],
)
def test_a_pipeline(routing, to_fit, to_score):
    peer = as_hmmlearn(new_model().fit(SCALED, LENGTHS))
    lengths = [50, 30, 40]
    with sklearn.config_context(enable_metadata_routing=routing):
        pipeline = new_pipeline().fit(X, **{to_fit: LENGTHS})
        assert pipeline.score(X, **{to_score: LENGTHS}) == pytest.approx(
            peer.score(SCALED, lengths), rel=1e-9
        )
        assert_array_equal(pipeline.predict(X, lengths=LENGTHS), peer.predict(SCALED, lengths))
        assert_allclose(
            pipeline.predict_proba(X, lengths=LENGTHS), peer.predict_proba(SCALED, lengths), atol=1e-9
        )


@pytest.mark.parametrize(("routing", "argument"), [(False, "y"), (True, "y"), (True, "lengths")])
def test_each_fold_of_a_search_gets_its_own_lengths(routing, argument):
    expected = []
    for first, train, test in (0, [10, 30, 40], [40]), (40, [40, 40], [10, 30]), (80, [50, 30], [40]):
        held_out = slice(first, first + 40)
        peer = as_hmmlearn(new_model().fit(np.delete(X, held_out, axis=0), train))
        expected.append(peer.score(X[held_out], test))
    search = GridSearchCV(Pipeline([("hmm", new_model())]), {"hmm__n_components": [2]}, cv=3)
    with sklearn.config_context(enable_metadata_routing=routing):
        search.fit(X, **{argument: lengths_by_row(LENGTHS)})
    assert_allclose([search.cv_results_[f"split{fold}_test_score"][0] for fold in range(3)], expected)


def test_rows_left_out_of_a_sequence_cut_it():
    rows = np.r_[0:20, 30:60]
    model = new_model().fit(X)
    expected = as_hmmlearn(model).score(X[rows], [20, 20, 10])
    assert model.score(X[rows], lengths_by_row(LENGTHS)[rows]) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("lengths", [LENGTHS, lengths_by_row(LENGTHS)], ids=["plain", "not routed"])
def test_lengths_that_cannot_follow_a_split_are_refused(lengths):
    with pytest.raises(fb.FwdbwdError, match="lengths_by_row"):
        cross_validate(new_model(), X, params={"lengths": lengths}, error_score="raise")
