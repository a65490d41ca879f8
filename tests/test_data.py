"""One table, saved in many ways, must give the same numbers."""

import gzip
import pickle
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import one

import gdbench
from gdbench import InputError
from gdbench.data import sources
from gdbench.data.target import quantity_notes, suitable_model

generator = np.random.default_rng(0)
HOUSES = pd.DataFrame(
    {
        "área": generator.uniform(30, 2500, 24).round(2),
        "rooms": generator.integers(1, 7, 24),
        "town": generator.choice(["Köln", "Bonn", "Bad Ems"], 24),
        "price": generator.integers(900, 1_500_000, 24),
    }
)
CLEAN = HOUSES.to_csv(index=False)
NUMBERS = HOUSES.drop(columns="town")


def read(content, name="table.csv", **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return sources.read(name, **options)


def refusal(content, **options):
    with pytest.raises(InputError) as caught:
        read(content, **options)
    return str(caught.value)


def assert_same(found, frame):
    expected = sources.read(frame)
    np.testing.assert_array_equal(found.x, expected.x)
    np.testing.assert_array_equal(found.y, expected.y)
    assert found.digest == expected.digest


def formatted(separator, area="{:.2f}", price="{}", swap=None):
    frame = HOUSES.assign(
        área=HOUSES["área"].map(area.format), price=HOUSES.price.map(price.format)
    )
    for column in ("área", "price") if swap else ():
        frame[column] = frame[column].str.translate(str.maketrans(*swap))
    return frame.to_csv(index=False, sep=separator)


def under_header(line):
    return CLEAN.replace("\n", f"\n{line}\n", 1)


SAVED = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": HOUSES.to_csv(index=False, sep="\t").encode("utf-16"),
    "utf-16-no-bom": CLEAN.encode("utf-16-le"),
    "cp1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled-cr": CLEAN.replace("\n", "\r\r\n"),
    "no-last-newline": CLEAN.strip(),
    "semicolons": HOUSES.to_csv(index=False, sep=";", decimal=","),
    "semicolons-points": HOUSES.to_csv(index=False, sep=";"),
    "quoted-decimal-commas": HOUSES.to_csv(index=False, decimal=","),
    "pipes": HOUSES.to_csv(index=False, sep="|"),
    "all-quoted": HOUSES.to_csv(index=False, quoting=1),
    "spaces-after-commas": CLEAN.replace(",", ", "),
    "spaces-around": CLEAN.replace(",", " , "),
    "aligned": HOUSES.assign(town=HOUSES.town.str.replace(" ", "_")).to_string(index=False),
    "aligned-index": HOUSES.assign(town=HOUSES.town.str.replace(" ", "_")).to_string(),
    "aligned-spaced-cells": HOUSES.to_string(index=False, col_space=12),
    "title": "House prices, 2026\n\n" + CLEAN,
    "padded-title": "House prices,,,\nExported 2026-01-05,,,\n,,,\n" + CLEAN,
    "comments": "# houses, a, b, c\n# second remark\n" + CLEAN,
    "excel-sep": "sep=;\n" + HOUSES.to_csv(index=False, sep=";", decimal=","),
    "empty-rows": "\n\n" + CLEAN.replace("\n", "\n\n"),
    "empty-cell-rows": under_header(",,,") + ",,,\n,,,\n",
    "units-row": under_header("m²,count,,EUR"),
    "trailing-separators": CLEAN.replace("\n", ",\n"),
    "leading-separators": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "index": HOUSES.to_csv(),
    "shuffled-index": HOUSES.set_axis(generator.permutation(24) * 3).to_csv(),
    "r-row-names": HOUSES.to_csv(index_label=False),
    "id": HOUSES.rename_axis("House ID").to_csv(),
    "total": CLEAN + "Total,80,,99999999\n",
    "remark": CLEAN + "\nSource: the land registry\n",
    "thousands": formatted(",", "{:,.2f}", "{:,}"),
    "german-thousands": formatted(";", "{:,.2f}", "{:,}", (",.", ".,")),
    "french-thousands": formatted(";", "{:,.2f}", "{:,}", (",.", "\u202f,")),
    "swiss-thousands": formatted(";", "{:,.2f}", "{:,}", (",", "'")),
    "currency": formatted(",", price="${:,}"),
    "euros": formatted(";", "{:.2f} m²", "{} €", (".", ",")),
    "exponents": formatted(",", "{:.10E}", "{:+}"),
    "dates": HOUSES.assign(sold=pd.date_range("2020", periods=24))[["sold", *HOUSES]].to_csv(
        index=False
    ),
    "few-dates": HOUSES.assign(sold=["01/02/2024", "03/02/2024"] * 12)[["sold", *HOUSES]].to_csv(
        index=False
    ),
    "free-text": HOUSES.assign(note=[f'a "b",\nc{i}' for i in range(24)])[["note", *HOUSES]].to_csv(
        index=False
    ),
    "decomposed-accents": CLEAN.replace("Köln", "Ko\u0308ln", 2).replace("Bad Ems", "Bad  Ems.", 1),
    "full-width-digits": CLEAN.replace(",3,", ",\uff13,"),
    "wrapped-header": CLEAN.replace("price", '"price\n"', 1),
    "letter-case": CLEAN.replace("Bonn", "BONN ", 2),
}


@pytest.mark.parametrize("way", SAVED)
def test_saved_as_text(way):
    found = read(SAVED[way], target=" PRICE")
    assert_same(found, HOUSES)
    assert found.features[:2] == ("área", "rooms")
    assert read(SAVED[way]).target == "price"


HEADLESS = {
    "commas": NUMBERS.to_csv(index=False, header=False),
    "decimal-commas": NUMBERS.to_csv(index=False, header=False, sep=";", decimal=","),
    "spaces": NUMBERS.to_csv(index=False, header=False, sep=" "),
    "spaces-decimal-commas": NUMBERS.to_csv(index=False, header=False, sep=" ", decimal=","),
    "aligned": NUMBERS.to_string(index=False, header=False),
    "title": "My data\n" + NUMBERS.to_csv(index=False, header=False),
    "commented-header": "# a b c\n" + NUMBERS.to_csv(index=False, header=False, sep=" "),
    "spaced-names": NUMBERS.set_axis(["living area", "room count", "price"], axis=1).to_string(
        col_space=14, index=False
    ),
    "pandas-numbers": NUMBERS.astype(float).set_axis(range(3), axis=1).to_csv(index=False),
    "pandas-numbers-index": NUMBERS.set_axis(range(3), axis=1).to_csv(),
    "years": NUMBERS.set_axis([2019, 2020, 2021], axis=1).to_csv(index=False),
    "numbers-and-a-name": NUMBERS.set_axis([0, 1, "target"], axis=1).to_csv(index=False),
}


@pytest.mark.parametrize("way", HEADLESS)
def test_header_is_told_from_data(way):
    assert_same(read(HEADLESS[way]), NUMBERS)


def test_binary_formats():
    HOUSES.to_parquet("a.parquet")
    HOUSES.to_excel("a.xlsx", startrow=3, startcol=2)
    Path("a.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    for name in ("a.parquet", "a.xlsx", "a.csv.gz"):
        assert_same(sources.read(name), HOUSES)
    x, y = NUMBERS.iloc[:, :2].to_numpy(), NUMBERS.price.to_numpy()
    np.save("a.npy", NUMBERS.to_numpy())
    np.savez("a.npz", y=y, X=x)
    np.savez_compressed("b.npz", x, y)
    rows = (f"{label} 1:{a} 2:{b}\n" for (a, b), label in zip(x, y, strict=True))
    Path("svm").write_text("".join(rows))
    for source in (
        "a.npy",
        "a.npz",
        "b.npz",
        "svm",
        (x, y),
        (x.tolist(), y[:, None]),
        (NUMBERS.iloc[:, :2], NUMBERS.price),
    ):
        assert_same(sources.read(source), NUMBERS)


def test_sheets():
    with pd.ExcelWriter("book.xlsx") as book:
        pd.DataFrame({"About": ["prices"]}).to_excel(book, sheet_name="Cover", index=False)
        HOUSES.to_excel(book, sheet_name="Houses", index=False)
        NUMBERS.to_excel(book, sheet_name="Only numbers", index=False)
    assert_same(sources.read("book.xlsx"), HOUSES)
    assert_same(sources.read("book.xlsx", sheet="only numbers"), NUMBERS)
    with pytest.raises(InputError, match="Cover, Houses"):
        sources.read("book.xlsx", sheet="Hoses")


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_read_only_by_name(state):
    with pd.ExcelWriter("book.xlsx", engine="openpyxl") as book:
        NUMBERS.to_excel(book, sheet_name="Old", index=False)
        HOUSES.to_excel(book, sheet_name="Houses", index=False)
        book.sheets["Old"].sheet_state = state
    assert_same(sources.read("book.xlsx"), HOUSES)
    assert_same(sources.read("book.xlsx", sheet="1"), HOUSES)
    assert_same(sources.read("book.xlsx", sheet="old"), NUMBERS)


def test_masked_cells_are_missing():
    x, y = NUMBERS.iloc[:, :2].to_numpy(), NUMBERS.price.to_numpy()
    masked_x, masked_y = np.ma.array(x, copy=True), np.ma.array(y)
    masked_x[3, 1] = masked_y[7] = np.ma.masked
    assert_same(sources.read((masked_x, masked_y)), NUMBERS.drop(index=[3, 7]))
    assert_same(sources.read((list(masked_x), y)), NUMBERS.drop(index=3))
    assert_same(sources.read(np.ma.column_stack([masked_x, y])), NUMBERS.drop(index=3))
    records = np.ma.array(np.asarray(NUMBERS.to_records(index=False)))
    records["rooms"][5] = np.ma.masked
    assert_same(sources.read(records), NUMBERS.drop(index=5))


def test_a_folder_of_parquet_files_is_one_table():
    Path("parts").mkdir()
    for i in range(12):
        part = HOUSES.iloc[2 * i : 2 * i + 2]
        (part.astype({"rooms": float}) if i else part).to_parquet(f"parts/part.{i}.parquet")
    Path("parts/_SUCCESS").touch()
    assert_same(sources.read("parts"), HOUSES)
    HOUSES.to_parquet("by town.parquet", partition_cols=["town"], index=False)
    by_town = HOUSES.sort_values("town", kind="stable")[["town", "área", "rooms", "price"]]
    assert_same(sources.read("by town.parquet"), by_town)
    Path("empty").mkdir()
    with pytest.raises(InputError, match="no Parquet files"):
        sources.read("empty")


def test_binary_and_nested_columns_are_left_out():
    extras = {"photo": [b"\xff\xd8" + bytes([i % 3]) for i in range(24)], "tags": [[1, 2]] * 24}
    frame = HOUSES.assign(town=HOUSES.town.map(str.encode), **extras)
    frame[[*extras, *HOUSES]].to_parquet("a.parquet")
    found = sources.read("a.parquet")
    assert_same(found, HOUSES)
    assert found.notes == ("left out: column photo (binary data), column tags (nested values)",)


def test_what_first_appears_far_down_the_file():
    start = "x;kind;y\n" + "".join(f"{i};{'ab'[i % 2]};{i % 7}\n" for i in range(150_000))
    assert read(start + "2,75;a;1\n").x[-1, 0] == 2.75
    assert "--decimal" in refusal(start + "1.250;a;1\n")
    assert read((start + "1;é;1\n").encode("cp1252")).features[-1] == "kind=é"
    assert "'oops' (line 150002)" in refusal(start + "oops;a;1\n")


@pytest.mark.parametrize(
    "text", ["0,1\n1,4\n2,7\n", "1,2,3\n4,5,6\n7,8,10\n", "0,1\n0.5,2.5\n1,4\n"]
)
def test_a_first_row_of_small_numbers_is_data(text):
    assert len(read(text).y) == 3


def test_a_counting_column_is_a_feature_unless_it_is_an_id():
    assert read("x,y\n0,1\n1,4\n2,7\n").features == ("x",)
    assert read("id,x,y\n0,0,1\n1,1,4\n2,2,7\n").features == ("x",)
    assert read("store_id,x,y\n0,0,1\n0,1,4\n2,2,7\n").features == ("store_id", "x")
    assert read("id,x,y\n0,0,1\n1,1,4\n2,2,7\n", features="id").features == ("id",)


def with_first(name, values):
    return pd.concat([pd.Series(values, name=name), NUMBERS], axis=1)


@pytest.mark.parametrize(
    "name",
    [
        *("No", "No.", "NO", "Nr.", "#", "№", "N°", "Nº", "S.No", "Sr. No.", "SlNo", "Serial No."),
        *("row", "Row #", "row_number", "RowNumber", "rownum", "ROWID", "Obs", "Number", "line"),
        *("Lfd. Nr.", "S/N", "序号", "case", "sample_number", "PassengerId", "Unnamed: 0"),
    ],
)
def test_a_named_row_counter_is_left_out(name):
    found = read(with_first(name, range(1, 25)).to_csv(index=False), encoding="utf-8")
    assert_same(found, NUMBERS)
    assert f"left out: column {'1' if name == '#' else name} (a row number)" in found.notes


@pytest.mark.parametrize("name", ["NO", "number", "price index", "no_of_rooms", "line", "grid"])
def test_a_quantity_with_a_counters_name_stays(name):
    found = sources.read(with_first(name, np.arange(24) ** 2))
    assert found.features[0] == name and not found.notes


def test_any_other_counter_is_kept_and_pointed_out():
    frame = with_first("week", range(1, 25))
    arrays = frame.iloc[:, :-1].to_numpy(), frame.price.to_numpy()
    for found in sources.read(frame), sources.read(arrays):
        assert found.x[:, 0].tolist() == list(range(1, 25))
        assert f"column {found.features[0]} counts the rows" in found.notes[0]
    assert not sources.read(frame, numeric="week").notes


@pytest.mark.parametrize("name", ["zip", "ZipCode", "postal_code", "PLZ", "billing postcode"])
def test_a_postal_code_says_how_it_was_read(name):
    frame = with_first(name, [98101, 98004, 10115] * 8)
    (note,) = sources.read(frame).notes
    assert f"{name} is read as a quantity" in note and "--categorical" in note
    encoded = sources.read(frame, categorical=name)
    assert encoded.features[0] == f"{name}=10115" and not encoded.notes


@pytest.mark.parametrize(
    ("name", "values", "flag"),
    [
        ("id", range(24), "features"),
        ("who", [f"person {i}" for i in range(24)], "categorical"),
        ("day", pd.date_range("2020", periods=24), "categorical"),
    ],
)
def test_a_lone_feature_that_is_left_out_has_a_way_back(name, values, flag):
    frame = with_first(name, values)[[name, "price"]]
    with pytest.raises(InputError, match=f"--{flag} {name}"):
        sources.read(frame)
    assert sources.read(frame, **{flag: name}).features[0].startswith(name)


def labelled(values, repeats=2):
    y = np.repeat(values, repeats)
    return np.random.default_rng(0).standard_normal((len(y), 2)), y


@pytest.mark.parametrize("values", [range(3), range(1, 4), range(20), np.arange(1.0, 21)])
def test_class_numbers_are_ambiguous_until_the_user_says(values):
    x, y = labelled(values)
    pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": y}).to_csv("t.csv", index=False)
    for source in "t.csv", (x, y), (x.tolist(), y.tolist()):
        with pytest.raises(InputError, match=r"model=softmax.*categorical.*\n.*model=linear"):
            suitable_model(sources.read(source))
        assert suitable_model(sources.read(source, categorical="y")) == "softmax"
        assert suitable_model(sources.read(source, numeric="y")) == "linear"


@pytest.mark.parametrize(
    ("values", "repeats", "is_noted"),
    [
        (range(3, 9), 2, True),
        ([0, 1, 3], 2, True),
        (range(4), [3, 3, 3, 1], True),
        (range(21), 2, False),
        (range(5), 1, False),
        ([0, 0.5, 1], 2, False),
    ],
)
def test_other_targets_are_quantities(values, repeats, is_noted):
    dataset = sources.read(labelled(values, repeats))
    assert suitable_model(dataset) == "linear"
    assert bool(quantity_notes(dataset)) == is_noted


def test_the_first_line_says_that_ratings_are_a_quantity(cli):
    x, y = labelled(range(3, 9))
    np.savez("t.npz", x=x, y=y)
    words, note = ("plan", "--data", "t.npz", "lr=0.1"), "from 3 to 8, and is fitted as a quantity"
    assert note in cli(*words).out.splitlines()[0]
    assert note not in cli(*words, "model=softmax").text


@pytest.mark.parametrize("model", ["auto", "mlp"])
def test_a_sweep_stops_at_class_numbers(model):
    with pytest.raises(InputError, match="classes or a quantity"):
        gdbench.sweep(dataset=labelled(range(3)), model=model)


@pytest.mark.parametrize(
    "words",
    [
        ["dataset.x_scale=1e308"],
        ["dataset.x_scale=1e-308"],
        ["dataset=noisy_line", "dataset.noise=1e308"],
        ["dataset=synthetic", "dataset.noise=1e200"],
    ],
)
def test_generated_values_must_have_squares(cli, words):
    assert "squares float64 cannot hold" in cli(*words, status=2).text


def test_ambiguous_numbers_name_the_flag():
    text = "a\tb\n1,234\t1\n5,678\t2\n950\t4\n"
    assert "--decimal" in refusal(text)
    assert read(text, decimal=".").x[0, 0] == 1234
    assert read(text, decimal=",").x[0, 0] == 1.234


def test_signs_and_percentages():
    found = read('a,b,y\n12%,(5),1\n7.5%,−3,2\n-1%,"-$1,200",4\n0%,2.5-,1\n', encoding="utf-8")
    assert found.x.tolist() == [[0.12, -5], [0.075, -3], [-0.01, -1200], [0, -2.5]]


@pytest.mark.parametrize("line", [1, 2, 24])
@pytest.mark.parametrize("word", ["three", "<5", "4 or 5", "3rd"])
def test_stray_words_are_named(word, line):
    frame = HOUSES.astype({"rooms": str})
    frame.loc[line - 1, "rooms"] = word
    text = frame.to_csv(index=False)
    assert f"{word!r} (line {line + 1})" in refusal(text)
    assert_same(read(text, missing=word), HOUSES.drop(index=line - 1))
    assert "rooms=2" in read(text, categorical="rooms").features


@pytest.mark.parametrize(
    "cell", ["", "NA", "?", "nan", "inf", "-Infinity", "1e999", "#DIV/0!", " "]
)
@pytest.mark.parametrize("row", [0, 5])
def test_rows_with_a_missing_cell_are_left_out(cell, row):
    frame = HOUSES.astype({"área": str})
    frame.loc[row, "área"] = cell
    found = read(frame.to_csv(index=False))
    assert_same(found, HOUSES.drop(index=row))
    assert found.notes[0] == "1 row left out for a missing or infinite value in área"


def test_a_mostly_missing_column_is_named():
    frame = HOUSES.assign(rooms=HOUSES.rooms.where(HOUSES.index < 5))
    assert "rooms in 19" in refusal(frame.to_csv(index=False))
    assert read(frame.to_csv(index=False), drop="rooms").x.shape == (24, 4)


def test_the_first_level_goes_only_with_an_intercept():
    assert len(one(dataset=HOUSES, lr=1e-9, iterations=1)["weights"]) == 2 + 2 + 1
    assert len(one(dataset=HOUSES, lr=1e-9, iterations=1, intercept=False)["weights"]) == 2 + 3


@pytest.mark.parametrize("labels", [(0, 1), (-1, 1), ("no", "yes"), (False, True), (2, 4)])
def test_two_valued_targets_are_classes(labels):
    frame = pd.DataFrame({"x": [0, 1, 2, 3, 4], "y": [labels[i] for i in (0, 1, 0, 1, 1)]})
    frame.to_csv("t.csv", index=False)
    row = one(dataset="t.csv", lr=0.1)
    assert row["model"] == "logistic"
    assert row["trial_id"] and row["weights"][0] == pytest.approx(1.09, abs=0.02)


def test_a_named_linear_model_takes_the_target_as_it_is():
    x, y = np.arange(4.0)[:, None], np.array([2.0, 2, 4, 4])
    assert one(dataset=(x, y), model="linear", lr=0.1)["weights"] == pytest.approx([0.8, 1.8])


@pytest.mark.parametrize("scale", ["none", "standard"])
@pytest.mark.parametrize(
    "x",
    [
        np.array([[1.0], [2]]),
        np.column_stack([np.arange(6.0), np.full(6, 7), np.arange(6.0), np.zeros(6)]),
        np.random.default_rng(1).standard_normal((4, 9)),
    ],
    ids=["two rows", "constant and duplicate", "wide"],
)
def test_degenerate_tables(x, scale):
    y = np.arange(len(x)) ** 2 + 3.0
    design = np.column_stack([x, np.ones(len(x))])
    best = np.mean((design @ np.linalg.lstsq(design, y)[0] - y) ** 2)
    table = gdbench.sweep(dataset=(x, y), scale=scale, optimizer="momentum", iterations=5000)
    assert table.optimum_loss[0] == pytest.approx(best, abs=1e-9)
    assert (table.outcome == "converged").any()


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        ("", "a.csv", "No table"),
        ("x,y\n", "a.csv", "no rows"),
        ("x,y\n1,2\n", "a.csv", "1 usable row"),
        ("1\n2\n3\n", "a.csv", "two columns"),
        ("x,y\n1,2\n3,4,5\n6,7\n8,9\n", "a.csv", "Line 3 has more"),
        ("x,y\n1e200,2\n3,4\n", "a.csv", "column x has values of about 1e+200"),
        ("x,y\n1,2e-170\n3,4e-170\n", "a.csv", "column y has values"),
        ("x,y\n" + "".join(f"{i},name {i}\n" for i in range(30)), "a.csv", "y holds free text"),
        (np.random.default_rng(0).bytes(3000), "a.csv", "a.csv"),
        (b"not a workbook", "a.xlsx", "workbook"),
        (b"not parquet", "a.parquet", "a.parquet"),
        (gzip.compress(CLEAN.encode())[:-20], "a.csv.gz", "a.csv.gz"),
        (pickle.dumps([1, 2]), "a.npy", "pickle"),
        ("1 1:1 2000000000:1\n0 1:2\n", "svm", "memory"),
        ("1 1:1 9000000000:1\n0 1:2\n", "svm", "memory"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 24 else "",
)
def test_refusals_name_the_file_and_the_cause(content, name, cause):
    message = refusal(content, name=name)
    assert cause in message and name in message


def test_object_arrays_are_never_unpickled():
    np.savez("a.npz", x=np.array([[time.time, 1]], object), y=np.ones(1))
    with pytest.raises(InputError, match="never loaded"):
        sources.read("a.npz")


def test_pair_files_check_their_count():
    Path("x").write_text("3\n1 2\n")
    Path("y").write_text("3\n1 2 3\n")
    with pytest.raises(InputError, match="starts with '3', and 2 follow"):
        sources.pair("x", "y")


def test_the_command_says_what_it_read(cli):
    path = Path("données, v=2 (new)") / "häuser.csv"
    path.parent.mkdir()
    path.write_text(SAVED["dates"].replace("Bonn", "", 1), "utf-8")
    ran = cli("--data", path, "--target", "Price", "--drop", "Rooms", "lr=1e-9")
    for fact in (
        "23 rows",
        "target price",
        "town=Köln",
        "model linear",
        "sold (dates)",
        "1 row left",
    ):
        assert fact in ran.text
        assert fact in (ran.folder / "report.html").read_text("utf-8")


def test_files_with_one_name_stay_apart_and_a_changed_file_is_new(cli):
    for folder, frame in {"a": NUMBERS, "b": NUMBERS * 2}.items():
        Path(folder).mkdir()
        frame.to_csv(f"{folder}/t.csv", index=False)
    words = "--data", "a/t.csv", "--data", "b/t.csv", "lr=1e-9"
    first = cli(*words).results
    assert first.dataset.nunique() == first.trial_id.nunique() == 2
    NUMBERS.iloc[1:].to_csv("a/t.csv", index=False)
    assert cli(*words).results.reused.tolist() == [False, True]
