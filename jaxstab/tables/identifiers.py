"""Identifiers, known by their names and their values, and the groups of rows that share one."""

import functools
import re
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from jaxtyping import Bool, Float64, Int

from jaxstab.tables.cells import without_missing
from jaxstab.tables.raw import Column, RawTable, listing, words
from jaxstab.tables.screening import MAX_CATEGORIES, holds_dates

# Among fewer values, the patterns below arise by chance or by design.
_MANY = 20
MOST_COMPARED = 50  # columns, in which the rows of one person are sought to be alike
_HEAD = 5000  # rows, in which that is sought for every column

_PERSON = "patient|subject|subj|participant|respondent|individual|user|speaker|writer|donor"
# These may as well name a count or a kind: a household of 4, an animal that is a cat.
_ROLE = "person|customer|client|member|student|employee|household|family|animal|account|passenger"
_NUMBERED = " ?(#|no|nr|nbr|num|number|code|key|name)"
_UNIT_NAME = re.compile(
    r"(id|uuid|guid|identifier)( ?(code|no|num|number))?|mrn|uid|qid|seqn|usubjid"
    rf"|(.* )?({_PERSON}|{_ROLE}|pat|pt|case) ?(id|uuid)|id ({_PERSON}|{_ROLE})"
    rf"|({_PERSON}|pat|pt){_NUMBERED}"
)
_OTHER_NAME = re.compile(
    r"^id\b|\b(id|uuid|guid|identifier|zip|zipcode|postcode)( code)?$|. pid$"
    # Any ending "id" would also take lipid and paid.
    r"|^(child|kid|mom|mother|fam|hh|indiv|pers|resp|worker|teacher|player|study|record|sample"
    r"|school|class|clinic|hosp|site|cluster|village|firm|store|s|e)id$"
)
_OWN_NAME = re.compile(
    r"((full|first|last|family) ?|sur)?name"
    r"|(player|athlete|author|child|worker|teacher|driver|rater|annotator)( ?name)?"
)
_COUNTER_NAME = re.compile(r"^(#|index|idx|row|rownames|unnamed.*)$|\b(no|nr|number|key|code)$")
# These name a kind or a place, which unrelated rows share.
_KIND_NAME = re.compile(
    r"\b(zip|zipcode|postcode|postal|type|category|class|status|source|disposition|gender|sex"
    r"|country|state|region|label|icd\d*|diagnosis)( id| code)?$"
)
# Rows of one such kind may be alike in most features, and still be independent.
_CATEGORY_NAME = re.compile(
    r"\b(species|genus|breed|make|maker|manufacturer|brand|model|genre|crop|material|product"
    r"|occupation|job|industry|sector|language|city|town|county|province|neighbou?rhood)( name)?$"
)
_PLACE_NAME = re.compile(r"\b(country|state|region)( id| code)?$")
# These are often laid out in steps, one value after another, or as the levels of a design.
_MEASURE_NAME = re.compile(
    r"\b(age|year|month|week|day|hour|minute|second|time|period|step|epoch|dose|temp|temperature"
    r"|depth|size|count|rank|score|price|wavelength)s?\b|^[tn]$"
    r"|\b(hr|wk|doy|treatment|trt|condition|variety|cultivar)$"
)
_DECIMAL = re.compile(r"[-+]?\d*[.,]\d*[1-9]\d*([eE]-?\d+)?")
_AMOUNT = r"\W*[\d.,]+ ?(\W*|[^\W\d]+|(-|–|to) ?[\d.,]+\D*)"
_SERIAL = r"([A-Za-z]+[-_ ]?)(\d{1,18})"
_OPAQUE = r"(?i)[0-9a-f]{8}(-?[0-9a-f]{4}){2,}[0-9a-f-]*|\S+@\S+\.\S+"  # UUIDs, hashes, e-mail

# Whether rows that share a value are of one person or other unit.
Unit = Literal["yes", "perhaps", "no"]


@dataclass(frozen=True, eq=False)
class Identifier:
    """A column that is no feature. `reason` says why, as the end of a sentence about it."""

    column: Column
    codes: Int[np.ndarray, " rows"]
    reason: str
    unit: Unit

    @property
    def is_distinct(self) -> bool:
        return bool(np.bincount(self.codes[self.codes >= 0]).max(initial=0) <= 1)

    def repeats(self, rows: Bool[np.ndarray, " rows"] | slice = slice(None)) -> bool:
        return self.unit != "no" and not replace(self, codes=self.codes[rows]).is_distinct


def find(
    raw: RawTable, columns: list[Column], features: set[str], target: Column | None
) -> list[Identifier]:
    """The identifiers among `columns` and in a frame's index.

    Of the `features` that the user chose, only a sure one counts.
    If nothing else says whose row each is, and `target` is given, weaker signs count too.
    """
    found, others, coded = [], [], []
    for column in (*columns, *raw.index):
        if (read := _whole_numbers_or_text(column)) is None:
            continue
        name = words(column.name)
        coded.append(read[0])
        judged = _by_name(name, *read) or _by_values(name, *read)
        if column.name in features and not (judged and judged[1] == "yes"):
            continue
        if judged:
            found.append(Identifier(column, read[0], *judged))
        elif _PLACE_NAME.search(name) or not (
            _MEASURE_NAME.search(name) or _KIND_NAME.search(name)
        ):
            others.append((column, *read))
    if target is None or not others or any(each.repeats() for each in found):
        return found
    no_features = {target.name, *(each.column.name for each in found)}
    compared = [at for at, each in enumerate(raw.columns) if each.name not in no_features]
    rows = _Rows(
        raw, _as_numbers(target), np.stack(coded[:MOST_COMPARED]), compared[:MOST_COMPARED]
    )
    # What a person keeps at every visit, such as an income, shows the same signs, but is a feature.
    for column, codes, values in sorted(others, key=lambda each: -len(each[2])):
        if _PLACE_NAME.search(name := words(column.name)):
            is_panel = _once_each(codes, codes >= 0, rows)
            reason = "has one row for each value of another column, as in a panel" * is_panel
        else:
            reason = _by_rows(codes, values, rows) or _by_most_features(name, codes, values, rows)
        if reason:
            return [*found, Identifier(column, codes, reason, "perhaps")]
    return found


def names_unit(name: str) -> bool:
    """Whether the name leaves no doubt, however the values look. A bare ID may be a diameter."""
    return words(name) != "id" and bool(_UNIT_NAME.fullmatch(words(name)))


@dataclass(eq=False)
class _Rows:
    """What a column is compared with.

    Attributes:
        coded: The codes of the first columns of whole numbers or text.
        features: The positions of the first features.
    """

    raw: RawTable
    outcome: Float64[np.ndarray, " rows"]
    coded: Int[np.ndarray, "columns rows"]
    features: list[int]

    @functools.cached_property
    def ties(self) -> Float64[np.ndarray, " columns"]:
        return np.array([*map(_chance_of_tie, self.coded)])

    @functools.cached_property
    def cells(self) -> Int[np.ndarray, "rows columns"]:
        return np.column_stack([_ranks(each) for each in (*self.raw.columns, *self.raw.index)])

    @functools.cached_property
    def distinct(self) -> Bool[np.ndarray, " rows"]:
        """Those with a target that copy no earlier one. Copies agree as a matter of course."""
        copies = pd.DataFrame(np.column_stack([self.cells, self.outcome])).duplicated()
        return ~copies.to_numpy() & ~np.isnan(self.outcome)

    @functools.cached_property
    def head(self) -> pd.DataFrame:
        """The ranks of the first features that vary, in the first rows that copy no other."""
        first = np.arange(len(self.outcome)) < _HEAD
        ranks = {at: _ranks(self.raw.columns[at].select(first)) for at in self.features}
        ranks = {at: each for at, each in ranks.items() if np.ptp(each)}
        return pd.DataFrame(ranks | {-1: self.outcome[first]}).drop_duplicates().iloc[:, :-1]


class Doubt(NamedTuple):
    """Why the user must say whether a column groups the rows.

    Attributes:
        reason: Sentences on the column.
        is_empty: Whether the doubt is over its empty cells, and not over its repeated values.
    """

    reason: str
    is_empty: bool = False


def choose_group(found: list[Identifier]) -> tuple[Column | None, Doubt | None]:
    """The identifier whose rows must stay together, and any doubt that it is one."""
    repeating = [each for each in found if each.repeats()]
    sure = [each for each in repeating if each.unit == "yes"]
    for each in sure:  # a household holds all the rows of its members
        if all(_decides(other.codes, each.codes) for other in sure):
            return each.column, None
    if not repeating:
        for each in found:  # as a sheet with merged cells is saved as CSV
            if each.unit == "yes" and each.codes[0] >= 0 and (gaps := each.codes < 0).mean() > 0.25:
                empty = f"is empty in {gaps.sum():,} of {len(gaps):,} rows"
                return each.column, Doubt(f"{each.column.name!r} {each.reason}, and {empty}.", True)
        return None, None
    first, *others = sure or repeating
    filled = first.codes[first.codes >= 0]
    return first.column, Doubt(
        f"{first.column.name!r} {first.reason}, with {filled.max() + 1:,} values in "
        f"{len(filled):,} rows."
        + (f" The same goes for {listing(each.column.name for each in others)}." if others else "")
    )


def groups(
    raw: RawTable, column: Column, kept: Bool[np.ndarray, " rows"], *, asked: bool
) -> tuple[Int[np.ndarray, " kept"], np.ndarray] | tuple[None, None]:
    """Each kept row's group, from 0 in order of appearance, and each group's cell as written.

    Unless `asked`, there are none if all the rows differ.
    """
    codes, cells = _as_written(column)
    otherwise = "" if asked else " If the rows are independent, pass group=False."
    if (gaps := kept & (codes < 0)).any():
        raise ValueError(
            f"{raw.place(gaps.argmax(), column)}: the group is missing. Fill it in, or pass "
            f'missing="drop" to drop such rows.{otherwise}'
        )
    codes, distinct = pd.factorize(codes[kept])
    if not asked and len(distinct) == len(codes):
        return None, None
    raw.notes.insert(
        0,
        f"Rows that share a {column.name!r} stay together: {len(codes):,} rows in "
        f"{len(distinct):,} groups, and a sample's size counts groups.{otherwise}",
    )
    return codes.astype(np.int64), cells.convert_dtypes().to_numpy()[distinct]


def never_repeats(column: Column) -> bool:
    """Whole numbers that all differ: an identifier, but just as well a price or a count."""
    values = column.numbers[column.is_number]
    return _MANY <= len(values) == len(np.unique(values)) and not (values % 1).any()


def _by_name(
    name: str, codes: Int[np.ndarray, " rows"], values: pd.Series
) -> tuple[str, Unit] | None:
    reason, rows = "is named like an identifier", int((codes >= 0).sum())
    numeric = values.dtype.kind == "f"
    if _UNIT_NAME.fullmatch(name):
        return (reason, "yes") if len(values) > 2 or (len(values) == 2 and name != "id") else None
    if len(values) <= 2:
        return None
    if _OTHER_NAME.search(name):
        if _KIND_NAME.search(name):
            return (reason, "no") if numeric else None
        return reason, "perhaps"
    if re.fullmatch(rf"{_PERSON}|({_ROLE})({_NUMBERED})?|pid", name):
        is_person = bool(re.fullmatch(_PERSON, name))
        are_words = not numeric and not values.str.contains(r"\d").all()
        if len(values) >= _MANY:
            return reason, "yes" if is_person or name == "pid" else "perhaps"
        if are_words:  # a few words under "subject" are topics
            return (reason, "perhaps") if is_person and name != "subject" else None
        if is_person or not numeric or _are_in_runs(codes) or values.max() >= _MANY:
            return reason, "yes" if is_person else "perhaps"
    if _OWN_NAME.fullmatch(name) and not numeric and _MANY / 2 <= len(values) <= rows / 2:
        return reason, "perhaps"
    if _COUNTER_NAME.search(name) and numeric and len(values) == rows:
        return "numbers the rows", "no"
    return None


def _by_values(
    name: str, codes: Int[np.ndarray, " rows"], values: pd.Series
) -> tuple[str, Unit] | None:
    if len(values) <= 2 or _KIND_NAME.search(name):
        return None
    if values.dtype.kind != "f":
        return None if _MEASURE_NAME.search(name) else _by_text(values)
    numbers, repeats = values.to_numpy(), int((codes >= 0).sum()) - len(values)
    if len(numbers) < _MANY:
        return None
    if not repeats and numbers[0] in (0, 1) and (np.diff(numbers) == 1).all():
        return "numbers the rows", "no"
    steps = np.diff(np.unique(numbers))
    if _MEASURE_NAME.search(name) or _are_years(numbers) or numbers.min() < 0 or not len(steps):
        return None
    if np.ptp(steps) == 0 and steps[0] > 1:
        return None
    # Measurements that lie so close together would often coincide: this is the birthday problem.
    expected = len(numbers) * np.log(2) / (2 * np.median(steps))
    if expected > 12 + 10 * repeats:
        return "holds whole numbers that repeat too seldom for a measurement", "perhaps"
    return None


def _by_text(values: pd.Series) -> tuple[str, Unit] | None:
    reason = f"holds values such as {values[0][:40]!r}"
    if values[:_MANY].str.fullmatch(_OPAQUE).all():
        return reason, "yes"
    if not values.str.fullmatch(_SERIAL).all():
        return None
    prefix, digits = (part for _, part in values.str.extract(_SERIAL).items())
    if prefix.nunique() > 1:
        return None
    padded = digits.str.startswith("00").any()
    if len(values) < _MANY:
        return (reason, "perhaps") if padded else None
    return reason, "yes" if padded or digits.astype(int).min() <= 1 else "perhaps"


def _by_rows(codes: Int[np.ndarray, " rows"], values: pd.Series, rows: _Rows) -> str | None:
    """How rows that share a value behave like those of one person, if they do."""
    outcome = rows.outcome
    known = (codes >= 0) & ~np.isnan(outcome)
    if len(values) < _MANY or known.sum() < len(values) + _MANY:
        return None
    numeric = values.dtype.kind == "f"
    if numeric and _are_years(values.to_numpy()):
        return None
    if numeric and values[0] % 100 <= 1 and (np.diff(values) == 1).all() and _are_in_runs(codes):
        return "numbers runs of rows one after another"

    def is_telling(other: np.ndarray) -> bool:
        """Rows also agree by chance, if one value is common."""
        agreements = (known & rows.distinct).sum() - len(np.unique(codes[known]))
        return agreements * (1 - _chance_of_tie(other[known])) >= _MANY / 2

    if _are_in_runs(codes):
        for other in rows.cells.T:
            # What follows from a sorted measurement does not come back to its earlier values.
            returns = np.count_nonzero(np.diff(other)) - len(np.unique(other)) >= _MANY / 4
            if returns and _decides(codes, other) and is_telling(other):
                return "marks runs of rows that agree in another column, as a person's would"
    # A category may decide another column too, as a town does its region, but is drawn afresh.
    if not _may_be_drawn(codes, known, rows) and not _may_be_drawn(codes, rows.distinct, rows):
        kept = known & rows.distinct
        for other in rows.cells.T[rows.features]:
            is_same = _decides(other, codes) and _decides(codes, other)
            if not is_same and _are_alike(codes[kept], other[kept], values) and is_telling(other):
                return "marks rows that are alike in another column, as a person's would be"
    # Ranges and sizes such as 10-19 and 32GB are measurements that were written as text.
    is_name = numeric or not values.str.fullmatch(_AMOUNT).any()
    if not is_name or not _decides(codes, outcome):
        return None
    if numeric:  # a target may well rise or fall with a measurement, but not zigzag
        moves = np.diff(outcome[known][np.argsort(values.to_numpy()[codes[known]])])
        if np.count_nonzero(np.diff(np.sign(moves[moves != 0]))) < 5:
            return None
    return (
        "has one target for each of its values, as a person would" if is_telling(outcome) else None
    )


def _by_most_features(
    name: str, codes: Int[np.ndarray, " rows"], values: pd.Series, rows: _Rows
) -> str:
    """The sign that is left in rows of any order and number.

    A species shows it as a person does, so words under the name of a category are not judged.
    Nor is a column with one common value, as counts and most categories have.
    """
    counts = np.bincount(codes[codes >= 0])
    if len(values) < _MANY or counts.mean() < 2 or counts.max() > counts.sum() / 10:
        return ""
    if values.dtype.kind == "f":
        is_code = not _are_years(values.to_numpy())
    else:
        is_code = len(values) > MAX_CATEGORIES or values.str.contains(r"\d").all()
        is_code = is_code or not _CATEGORY_NAME.search(name)
        is_code = is_code and not values.str.fullmatch(_AMOUNT).any()
    if not is_code:
        return ""
    codes = codes[rows.head.index]
    codes, cells = codes[codes >= 0], rows.head.to_numpy()[codes >= 0]
    order = np.argsort(codes, kind="stable")
    pairs = np.flatnonzero(np.diff(codes[order]) == 0)[:500]
    if len(pairs) < _MANY:
        return ""
    apart = np.square(cells[order[pairs]] - cells[order[pairs + 1]]).mean(0)
    close = cells.T[apart < 1.5 * cells[:500].var(0)]  # a quick look, since tables can be wide
    if 2 * len(close) <= cells.shape[1]:
        return ""
    others = [each for each in close if not (_decides(each, codes) and _decides(codes, each))]
    if values.dtype.kind == "f":  # a measurement may drive the others, as a tree's girth does
        sizes = values.rank().to_numpy()[codes]
        if any(abs(np.corrcoef(sizes, each)[0, 1]) > 0.5 for each in others):
            return ""
    alike = sum(_are_alike(codes, each, values) for each in others)
    is_most = alike >= 2 and 2 * alike > cells.shape[1] - (len(close) - len(others))
    return "marks rows that are alike in most features, as a person's would be" * is_most


def _may_be_drawn(
    codes: Int[np.ndarray, " rows"], among: Bool[np.ndarray, " rows"], rows: _Rows
) -> bool:
    """Whether independent rows could have these values.

    They could not if each value has about as many rows as any other, or if its rows all differ in
    a column with few values, as a person's do in the number of the visit.
    """
    if not (among := among & (codes >= 0)).any():
        return True
    counts = np.unique(codes[among], return_counts=True)[1]
    # If all values are equally likely, the variance is at least the mean less 1.
    if counts.var() < (counts.mean() - 1) * np.exp(-6 * np.sqrt(2 / len(counts))):
        return False
    return not _once_each(codes, among, rows)


def _once_each(
    codes: Int[np.ndarray, " rows"], among: Bool[np.ndarray, " rows"], rows: _Rows
) -> bool:
    """Whether the rows of each value all differ in a column with few values, such as the year."""
    counts = np.bincount(own := codes[among], minlength=1)
    if not 0 < counts.max() <= len(own) / 10:
        return False
    largest = own == counts.argmax()
    pairs, places = counts @ (counts - 1) / 2, np.flatnonzero(among)[largest]
    all_differ = np.diff(np.sort(rows.coded[:, places])).all(1)  # a quick look, at one value
    for at in np.flatnonzero(all_differ & (pairs * rows.ties > _MANY)):
        other = rows.coded[at, among]
        if pd.Index(own.astype(np.int64) * (other.max() + 2) + other).is_unique:
            return True
    return False


def _are_alike(
    codes: Int[np.ndarray, " rows"], other: Int[np.ndarray, " rows"], values: pd.Series
) -> bool:
    """Whether the codes explain half the variance of `other`, and follow no trend in it."""
    held, codes = np.unique(codes, return_inverse=True)
    means = np.bincount(codes, other) / np.bincount(codes)
    within = np.square(other - means[codes]).sum() / max(1, len(codes) - len(means))
    # Von Neumann's ratio is 2 if neighbours, in the file or by size, have nothing in common.
    orders = [means, means[np.argsort(values.to_numpy()[held])]][: 1 + (values.dtype.kind == "f")]
    is_erratic = all(np.square(np.diff(each)).mean() > means.var() for each in orders)
    return bool(within < other.var() / 2 and is_erratic)


def _chance_of_tie(values: np.ndarray) -> float:
    counts = np.unique(values, return_counts=True)[1]
    return float(counts @ (counts - 1)) / max(1, len(values) * (len(values) - 1))


def _whole_numbers_or_text(column: Column) -> tuple[Int[np.ndarray, " rows"], pd.Series] | None:
    """Each row's code, and each code's value. None for fractions and dates, which name nobody."""
    if names_unit(column.name):  # 1.02 may be the second patient of the first site
        return _as_written(column)
    head = column.text[:_MANY].drop_null().to_pylist()
    numbers = column.numbers[column.is_number]
    if (numbers != np.floor(numbers)).any() or any(_DECIMAL.fullmatch(c.strip()) for c in head):
        return None
    codes, texts = _as_written(column)
    values = pd.to_numeric(texts, errors="coerce").astype(np.float64)
    if values.notna().all():
        return (
            None
            if (values != np.floor(values)).any() or np.isinf(values).any()
            else (codes, values)
        )
    return None if holds_dates(column) else (codes, texts.astype(str))


def _as_written(column: Column) -> tuple[Int[np.ndarray, " rows"], pd.Series]:
    """Each row's code, or -1 if it is missing, and each code's cell as written: 007 is not 7."""
    column = without_missing(replace(column, categorical=column.categorical and not column.nominal))
    text = pc.dictionary_encode(column.text)
    codes, cells = text.indices.fill_null(-1).to_numpy(), text.dictionary.to_pandas()
    if not column.is_number.any():
        return one_spelling(codes, cells)
    others, numbers = pd.factorize(column.numbers)
    codes = np.where(others < 0, codes, others + len(cells))
    if not len(cells):
        return codes, pd.Series(numbers)
    return one_spelling(codes, pd.Series([*cells, *numbers]))


def one_spelling(
    codes: Int[np.ndarray, " rows"], cells: pd.Series
) -> tuple[Int[np.ndarray, " rows"], pd.Series]:
    """With one code for 7, "7" and "7.0", as joined files have them. "7.10" is not "7.1"."""
    plain = cells.astype(str).str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True)
    if plain.is_unique:
        return codes, cells
    return np.append(plain.factorize()[0], -1)[codes], cells[~plain.duplicated()].reset_index(
        drop=True
    )


def _ranks(column: Column) -> Int[np.ndarray, " rows"]:
    """Each row's code, or -1 if it is missing. Those of numbers are in their order."""
    codes, cells = _as_written(column)
    if cells.dtype.kind != "f":
        cells = pd.to_numeric(cells.astype(str).str.replace(",", "."), errors="coerce")
    return np.append(np.argsort(np.argsort(cells.to_numpy(float), kind="stable")), -1)[codes]


def _as_numbers(target: Column) -> Float64[np.ndarray, " rows"]:
    if not target.is_text.any():
        return target.numbers
    codes, _ = _as_written(target)
    return np.where(codes < 0, np.nan, codes)


def _decides(codes: Int[np.ndarray, " rows"], other: np.ndarray) -> bool:
    """Whether rows with one code have one value of `other`."""
    known = (codes >= 0) & (other == other)
    last = np.zeros(codes.max(initial=0) + 1, other.dtype)
    last[codes[known]] = other[known]
    return bool((last[codes[known]] == other[known]).all())


def _are_in_runs(codes: Int[np.ndarray, " rows"]) -> bool:
    """Whether the rows of each value follow one another."""
    return bool((np.diff(codes[codes >= 0]) >= 0).all())


def _are_years(numbers: Float64[np.ndarray, " values"]) -> bool:
    return bool(numbers.min() >= 1500 and 1900 <= numbers.max() <= 2100)
