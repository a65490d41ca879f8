"""scikit-learn's datasets, read from its files because importing it takes longer than a sweep."""

import functools

import numpy as np

from gdbench import machine
from gdbench.data.dataset import Dataset
from gdbench.kernels.layout import Array

_CELL_MEASURES = (
    "radius,texture,perimeter,area,smoothness,compactness,concavity,concave points,symmetry,"
    "fractal dimension"
)


def _read(name: str, delimiter: str | None = None, skiprows: int = 0) -> Array:
    path = machine.library_folder("sklearn") / "datasets" / "data" / name
    return np.loadtxt(path, delimiter=delimiter, skiprows=skiprows)


@functools.cache
def diabetes() -> Dataset:
    """442 patients' measurements in their own units, and their disease's progression."""
    features = ("age", "sex", "bmi", "bp", "s1", "s2", "s3", "s4", "s5", "s6")
    x, y = _read("diabetes_data_raw.csv.gz"), _read("diabetes_target.csv.gz")
    return Dataset(x, y, features, "progression")


@functools.cache
def breast_cancer() -> Dataset:
    """569 tumours' cell measurements, and whether each is benign."""
    table = _read("breast_cancer.csv", ",", skiprows=1)
    forms = ("mean {}", "{} error", "worst {}")
    features = tuple(form.format(name) for form in forms for name in _CELL_MEASURES.split(","))
    classes = ("malignant", "benign")
    return Dataset(table[:, :-1].copy(), table[:, -1].copy(), features, "diagnosis", classes)


@functools.cache
def digits() -> Dataset:
    """1,797 pictures of digits, of 8 by 8 pixels."""
    table = _read("digits.csv.gz", ",")
    features = tuple(f"pixel_{row}_{column}" for row in range(8) for column in range(8))
    classes = tuple("0123456789")
    return Dataset(table[:, :-1].copy(), table[:, -1].copy(), features, "digit", classes)
