"""LIBSVM's sparse format: a label, then index:value pairs."""

import io
import re

import pandas as pd

from gdbench.data.sparse import SparseTable, sparse_table
from gdbench.data.textfile import Text, open_bytes
from gdbench.errors import InputError

_LINE = re.compile(r"\s*[-+.\deE]+(\s+(qid|\d+):[-+.\w]+)*\s*")


def is_libsvm(text: Text) -> bool:
    """Whether a text file's first lines are in LIBSVM's format."""
    lines = [content for line in text.first_lines if (content := line.partition("#")[0]).strip()]
    return any(":" in line for line in lines) and all(map(_LINE.fullmatch, lines))


def read(text: Text) -> SparseTable:
    """Read a LIBSVM file. The target is the last column, `label`."""
    from sklearn.datasets import load_svmlight_file

    with io.TextIOWrapper(open_bytes(text.path), text.encoding) as stream:
        content = io.BytesIO(stream.read().removeprefix("\ufeff").encode())
    try:
        x, y = load_svmlight_file(content)
    except OverflowError:
        raise InputError(
            "A feature's index is past 2,147,483,647: it cannot fit in memory."
        ) from None
    return sparse_table(x, "", pd.DataFrame({"label": y}))
