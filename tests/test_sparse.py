"""Sparse data gives the results of the same data dense, and is never filled in."""

import importlib
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gdbench
from gdbench.data import dataset, sources
from gdbench.errors import InputError
from gdbench.models import matrix
from gdbench.models.solvers import newton
from gdbench.optimizers.idle import ignores_idle_weights

NUMBERS = ["final_loss", "optimum_loss", "lr_limit", "validation_loss", "nan_step"]


@pytest.fixture
def always_sparse(monkeypatch):
    """Keeps even small and full tables sparse."""
    monkeypatch.setattr(dataset, "_FEWEST_SPARSE_CELLS", 0)
    monkeypatch.setattr(dataset, "_FULLEST_SPARSE", 0.9)


def table_for(model, rows=300, columns=40):
    """Its first columns are empty, constant, and far from 0."""
    generator = np.random.default_rng(0)
    x = generator.normal(1, 1, (rows, columns)) * (generator.random((rows, columns)) < 0.08)
    x[:, 0], x[:, 1], x[:, 2] = 0, 0.1, generator.normal(1, 0.3, rows)
    y = x[:, 3] + generator.standard_normal(rows)
    ranks = y.argsort().argsort()
    counts = {"logistic": ranks % 2, "softmax": ranks % 3, "poisson": ranks // 50}
    return x, counts.get(model, y)


def assert_as_dense(x, y, **settings):
    dense, kept = (gdbench.sweep(dataset=(own, y), **settings) for own in (x, sparse.csr_array(x)))
    assert set(dense.problem_id).isdisjoint(kept.problem_id)
    assert list(dense.outcome) == list(kept.outcome)
    tolerance = 1e-4 if "dtype" in settings else 1e-8
    np.testing.assert_allclose(kept[NUMBERS].astype(float), dense[NUMBERS].astype(float), tolerance)
    np.testing.assert_allclose(*(np.stack(t.weights) for t in (kept, dense)), tolerance, tolerance)
    return dense, kept


@pytest.mark.usefixtures("always_sparse")
@pytest.mark.parametrize("model", ["linear", "logistic", "softmax"])
@pytest.mark.parametrize("batch", [{}, {"batch_size": [1, 100]}])
def test_results_equal_the_dense_ones(model, batch):
    dense, kept = assert_as_dense(
        *table_for(model),
        model=model,
        optimizer=["gd", "momentum"],
        lr=np.geomspace(1e-4, 1e-3, 9),
        scale=["none", "standard"],
        l2=[0, 0.01],
        validation=0.2,
        iterations=40,
        **batch,
    )
    np.testing.assert_allclose(kept.weight_error, dense.weight_error, 1e-5)


@pytest.mark.slow
@pytest.mark.usefixtures("always_sparse")
@pytest.mark.parametrize(
    "settings",
    [
        {"model": "huber", "optimizer": ["adagrad", "schedule_free", "prodigy"], "clip": 0.5},
        {"model": "poisson", "optimizer": "adagrad", "optimizer.eps": [0, 1e-8]},
        {"model": "logistic", "dtype": "float32", "intercept": False, "sampling": "drop_last"},
        {"model": "mlp", "validation": 0.2, "model.hidden": 2},
    ],
)
def test_other_losses_rules_and_settings_equal_the_dense_ones(settings):
    assert_as_dense(*table_for(settings["model"]), lr=0.01, iterations=60, batch_size=2, **settings)


@pytest.mark.usefixtures("always_sparse")
@pytest.mark.parametrize("model", ["linear", "logistic", "softmax"])
@pytest.mark.parametrize("l2", [0, 0.001])
def test_wide_data_has_the_dense_optimum_and_limit_without_a_hessian(model, l2, monkeypatch):
    monkeypatch.setattr(matrix, "_AFFORDABLE", 0)
    monkeypatch.setattr(newton, "_DENSE_NUMBERS", 0)
    monkeypatch.setattr(matrix.SparseMatrix, "gram", None)
    x, y = table_for(model, rows=450 if l2 else 60, columns=420)
    settings = {"model": model, "l2": l2, "scale": "standard", "lr": 0.01, "iterations": 5}
    dense, kept = (gdbench.sweep(dataset=(own, y), **settings) for own in (x, sparse.csr_array(x)))
    assert kept.optimum_loss[0] == pytest.approx(dense.optimum_loss[0], rel=1e-9, abs=1e-15)
    assert kept.lr_limit[0] == pytest.approx(dense.lr_limit[0], rel=1e-9)
    np.testing.assert_allclose(kept.weight_error, dense.weight_error, 1e-5)


def test_a_wide_table_is_never_filled_in():
    x = sparse.random(4000, 30_000, 3e-4, "csr", random_state=np.random.default_rng(0))
    settings = {"dataset": (x, np.arange(4000) % 2), "scale": "standard", "iterations": 5}
    gdbench.sweep(lr=0.01, **settings)
    tracemalloc.start()
    table = gdbench.sweep(lr=[0.01, 0.1], **settings)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.05 * 8 * 4000 * 30_000
    assert (table.final_loss < table.start_loss).all()


@pytest.mark.usefixtures("always_sparse")
def test_every_reader_gives_the_same_sparse_dataset():
    from sklearn.datasets import dump_svmlight_file

    x, y = table_for("softmax")
    x = x.round(3)
    dump_svmlight_file(x, y, "rows.svm", zero_based=False)
    sparse.save_npz("rows.npz", sparse.csc_array(np.column_stack([x, y])))
    given = ["rows.svm", "rows.npz", (sparse.coo_matrix(x), list(y)), sparse.load_npz("rows.npz")]
    for found in map(sources.read, given):
        np.testing.assert_array_equal(found.x.toarray(), x)
        np.testing.assert_array_equal(found.y, y)
        assert found.may_be_classes
    assert sources.read("rows.svm", categorical="label").classes == ("0", "1", "2")
    assert sources.read("rows.svm", numeric="label").is_quantity
    chosen = sources.read("rows.svm", features="5,4")
    assert chosen.features == ("5", "4") and (chosen.x.toarray() == x[:, [4, 3]]).all()


@pytest.mark.usefixtures("always_sparse")
def test_bad_rows_are_left_out_and_bad_shapes_refused():
    x, y = table_for("linear")
    x[7, 5], y[9] = np.inf, np.nan
    given = sparse.csr_array(x)
    found = sources.read((given, y))
    np.testing.assert_array_equal(found.x.toarray(), np.delete(x, [7, 9], 0))
    assert "2 rows left out" in found.notes[0] and (given.toarray() == x).all()
    with pytest.raises(InputError, match="X has 300 rows"):
        sources.read((given, y[1:]))
    with pytest.raises(InputError, match="Change its units"):
        sources.read((given * 1e200, y))


def test_many_valued_categories_stay_sparse():
    generator = np.random.default_rng(0)
    shops = [f"shop {number}" for number in generator.permutation(4000) % 400]
    frame = pd.DataFrame(
        {"price": generator.random(4000), "shop": shops, "y": generator.random(4000)}
    )
    found = sources.read(frame, categorical="shop")
    expected = pd.get_dummies(frame.drop(columns="y"), prefix_sep="=", dtype=float)
    np.testing.assert_array_equal(found.x.toarray(), expected[list(found.features)])


@pytest.mark.parametrize(
    ("name", "own", "ignores"),
    [
        ("gd", {}, True),
        ("adagrad", {"eps": 1e-10}, True),
        ("adagrad", {"eps": 0.0}, False),
        ("momentum", {"momentum": 0.9}, False),
        ("rmsprop", {}, False),
    ],
)
def test_which_rules_may_skip_the_weights_that_a_batch_lacks(name, own, ignores):
    rule = getattr(importlib.import_module(f"gdbench.optimizers.rules.{name}"), name)
    assert ignores_idle_weights(rule.program, rule.defaults | own) == ignores
