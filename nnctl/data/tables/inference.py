"""From a source's profile to its schema: each column's kind and notation, and which columns are of no use."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from nnctl.data.readers.base import ReadOptions
from nnctl.data.settings import Csv
from nnctl.data.tables.categories import MOST_CATEGORIES
from nnctl.data.tables.cells import folded, truth_of
from nnctl.data.tables.notations import NOTATIONS, stated_notation
from nnctl.data.tables.profile import IDENTIFIER_NAME, ColumnProfile, Profile
from nnctl.data.tables.schema import IN_LIST, Field, Kind, Notation, Schema
from nnctl.file_settings import listed

FEW = 20  # distinct values, up to which text is never taken for free text
SPACES_OF_A_SENTENCE = 2  # in an average cell
MANY_SENTENCES = 1000  # distinct ones, which are no categories however often they repeat
FREE_TEXT = "free text or an identifier"
LONGEST_EXACT = 1e15  # longer whole numbers would not survive as floats
TIME_NAME = re.compile(
    r"(?i:(.*[\W_])?(date|datetime|time|timestamp|year|yr|month|week|day|hour)([\W_].*)?|t|ts)$|.*[a-z](Date|Time|Year)$"
)


def _is_boolean(column: ColumnProfile) -> bool:
    words = {folded(word).lower() for word in column.distinct_words}
    letters = {word for word in words if len(word) == 1}  # N and F are not both false
    has_other_numbers = column.numbers and not (column.all_whole and column.low >= 0 and column.high <= 1)
    if not words or has_other_numbers or column.dates or column.with_units:
        return False
    return None not in map(truth_of, words) and letters in (set(), {"t", "f"}, {"y", "n"})


def _is_yes_or_no(column: ColumnProfile) -> bool:
    is_binary = not column.words and column.all_whole and column.low >= 0 and column.high <= 1
    return is_binary or _is_boolean(column)


def _is_date(name: str, column: ColumnProfile) -> bool:
    compact = column.numbers if column.all_compact_dates else 0
    if column.dates:
        return column.dates + compact > 4 * (column.words + column.numbers - compact)
    spans_months = column.high - column.low > 100
    return bool(compact and not column.words and (TIME_NAME.match(name) or (compact >= 10 and spans_months)))


def _is_mixed_code(column: ColumnProfile) -> bool:
    """Whole numbers, a few of which have a letter."""
    return not column.is_text and column.all_whole and 0 < column.codes == column.words < column.numbers


def _is_flawed_number(name: str, column: ColumnProfile) -> bool:
    """A few words among many numbers, or numbers with units, are a mistake to report rather than categories."""
    if _is_mixed_code(column) or (IDENTIFIER_NAME.match(name) and column.all_whole):
        return False
    words, quantities = len(column.distinct_words), column.numbers + column.with_units
    is_varied = column.sketch.distinct - words > max(5, 2 * words)
    return is_varied and quantities > 4 * (column.words + column.dates - column.with_units)


def _looks_unique(column: ColumnProfile) -> bool:
    sketch = column.sketch
    if sketch.commonest >= max(FEW, sketch.rows / 10):
        return False
    return sketch.distinct > sketch.rows / 2 and (sketch.distinct > FEW or sketch.distinct == sketch.rows >= 10)


def _holds_sentences(column: ColumnProfile) -> bool:
    """Unless they repeat so often that they do better as categories."""
    sketch = column.sketch
    is_varied = _looks_unique(column) or sketch.distinct > max(FEW, min(sketch.rows / 10, MANY_SENTENCES))
    return is_varied and column.spaces >= SPACES_OF_A_SENTENCE * sketch.rows


def _kind(name: str, profile: Profile, *, is_target: bool) -> Kind:
    column = profile.columns[name]
    if column.is_text or column.is_nested:
        return "category"
    if not is_target and _is_boolean(column):
        return "boolean"
    if not is_target and _is_date(name, column):
        return "date"
    if column.words or column.dates:
        return "number" if _is_flawed_number(name, column) else "category"
    may_be_codes = column.numbers and column.all_whole and column.low >= 0 and not column.currencies
    if is_target:
        is_too_long = column.has_text and column.high >= LONGEST_EXACT
        return "category" if may_be_codes and (column.has_leading_zeros or is_too_long) else "number"
    is_stored_as_text = profile.has_stored_types and column.has_text and not column.notations
    is_code = may_be_codes and (column.has_leading_zeros or is_stored_as_text)
    return "category" if is_code or column.is_dictionary else "number"


def _is_row_number(name: str, profile: Profile) -> bool:
    column = profile.columns[name]
    if column.numbers < 3 or not column.all_whole or column.words:
        return False
    distinct = column.whole_numbers.distinct / column.numbers if column.whole_numbers else 0
    if IDENTIFIER_NAME.match(name):
        return distinct > 0.5
    are_years = column.low >= 1500 and column.high <= 2200
    if column.numbers >= 10 and column.counts_up:
        return not (are_years or TIME_NAME.match(name))
    return distinct > 0.9 and column.low >= 10_000  # in the first column of a table without a header


def _why_useless(field: Field, profile: Profile) -> str | None:
    column = profile.columns[field.name]
    if field.kind == "number":
        if not (column.numbers or column.words):
            return "empty" if field.name.startswith("Unnamed: ") else None
        return "an identifier or row index" if _is_row_number(field.name, profile) else None
    if field.kind != "category":
        return None
    is_unique = _looks_unique(column) or column.sketch.distinct > MOST_CATEGORIES
    if (is_unique and not (column.words or column.dates)) or (_is_mixed_code(column) and column.sketch.distinct > FEW):
        return "an identifier or row index"
    return FREE_TEXT if is_unique else None


def _unusable(profile: Profile, wanted: Collection[str]) -> Iterator[tuple[str, str]]:
    """Columns that cannot be inputs, each with the reason. Those that are `wanted` may have gaps for whole files."""
    for name, column in profile.columns.items():
        whole = profile.columns.get(IN_LIST.sub("", name), column)
        lacking = next((file for file, names in profile.files.items() if names and name not in names), None)
        if column.is_nested:
            yield name, "nested values, or lists of different lengths"
        elif whole.is_nested or f"{name}[0]" in profile.columns:  # one of those lists' values, or only missing lists
            yield name, ""
        elif lacking and name not in wanted:
            yield name, f"{lacking} lacks it; to use it with gaps there, give its kind in data.columns"


def table_notation(profile: Profile, names: Collection[str], kind: str) -> Notation | None:
    """The one that all these columns of a kind agree on."""
    columns = [profile.columns[name] for name in names]
    shown = {notation for column in columns for notation in column.notations if notation in NOTATIONS[kind]}
    if kind == "number" and not (shown or profile.has_semicolons or any(each.has_doubtful_number for each in columns)):
        return "."
    return shown.pop() if len(shown) == 1 else None


def _with_notations(fields: Sequence[Field], profile: Profile, settings: Csv) -> Iterator[Field]:
    """A column that shows no notation has that of the others."""
    usual = {kind: table_notation(profile, [f.name for f in fields if f.kind == kind], kind) for kind in NOTATIONS}
    for field in fields:
        column = profile.columns[field.name]
        if field.kind in NOTATIONS:
            own = column.notations.intersection(NOTATIONS[field.kind])
            found = usual[field.kind] if not own else own.pop() if len(own) == 1 else None
            currency = min(column.currencies, default=None) if field.kind == "number" else None
            field = replace(field, notation=stated_notation(settings, field.kind) or found, currency=currency)
        yield field


def _labels_that_look_missing(column: ColumnProfile, classes: Sequence[str]) -> list[str]:
    """NA is North America among AS and EU, and so is anything that the config lists as a class."""
    labels = column.distinct_words
    among_codes = len(labels) > 1 and all(re.fullmatch("[A-Z]{2}", label) for label in labels) and not column.numbers
    return sorted(gap for gap in column.gaps if gap in classes or (gap == "NA" and among_codes))


def _field(name: str, profile: Profile, options: ReadOptions, *, is_target: bool) -> Field:
    column, stated = profile.columns[name], (options.data.columns or {}).get(name, "ignore")
    kind = _kind(name, profile, is_target=is_target) if stated == "ignore" else stated
    if options.as_array and not is_target:
        kind = "number"
    missing = listed(options.data.csv.missing) if options.data.csv else []
    field = Field(name, "category" if is_target and kind != "number" else kind, missing=missing)
    if field.kind != "category":
        return field
    not_missing = _labels_that_look_missing(column, options.data.classes or ()) if is_target else []
    return replace(field, is_text=column.has_text, not_missing=not_missing)


def _as_list(target: Field, column: ColumnProfile) -> Field:
    """Of labels, unless it is a single yes or no. 3,5 is then two labels."""
    has_labels = target.kind == "category" or "," in column.notations
    is_single = _is_yes_or_no(column) and not column.is_nested
    return replace(target, kind="category", is_list=True) if has_labels and not is_single else target


def _with_lists_spread(wanted: Sequence[str], names: Collection[str]) -> Iterator[str]:
    """The name of a column of lists stands for all their values."""
    for name in wanted:
        spread = [] if name in names else [other for other in names if other.startswith(f"{name}[")]
        yield from spread or [name]


def _with_text(fields: list[Field], profile: Profile, stated: Collection[str]) -> list[Field]:
    """Sentences are text. Where nothing else is of use, so are shorter cells such as names."""
    undecided = [each for each in fields if each.kind == "category" and each.name not in stated]
    texts = {each.name for each in undecided if _holds_sentences(profile.columns[each.name])}
    if not texts and all(each.name not in stated and _why_useless(each, profile) for each in fields):
        free = [each.name for each in undecided if _why_useless(each, profile) == FREE_TEXT]
        texts = {name for name in free if not IDENTIFIER_NAME.match(name)}
    return [Field(each.name, "text", missing=each.missing) if each.name in texts else each for each in fields]


def _inputs(
    profile: Profile, x: Sequence[str], y: Sequence[str], options: ReadOptions
) -> tuple[list[Field], dict[str, str]]:
    """And the columns that are left out, each with the reason."""
    stated, group = options.data.columns or {}, options.data.group
    named = list(_with_lists_spread(x, profile.columns))
    candidates = [name for name in named or profile.names if name not in y and name in profile.columns]
    left_out = {name: why for name, why in _unusable(profile, {*named, *stated}) if name in candidates}
    left_out |= {name: "set to ignore" for name, kind in stated.items() if kind == "ignore"}
    if group and not x:
        left_out[group] = "the group of the split"
    if options.data.weight and not x:
        left_out[options.data.weight] = ""  # as the user expects, so it needs no notice
    inputs = [_field(name, profile, options, is_target=False) for name in candidates if name not in left_out]
    if options.finds_text:
        inputs = _with_text(inputs, profile, stated)
    if not (x or options.as_array):
        useless = {
            each.name: why for each in inputs if each.name not in stated and (why := _why_useless(each, profile))
        }
        # A curve's only input may well count up.
        if len(useless) < len(inputs) or (inputs and inputs[-1].kind == "category"):
            left_out |= useless
    return [each for each in inputs if each.name not in left_out], {name: why for name, why in left_out.items() if why}


def infer_schema(profile: Profile, x: Sequence[str], y: Sequence[str], options: ReadOptions) -> Schema:
    """What `options.schema` has decided stands. Columns that the profile has not met yet are passed over."""
    stored = options.schema
    stated = options.data.columns or {}
    stored_targets = (
        {each.name: each for each in stored.targets if stated.get(each.name, each.kind) == each.kind} if stored else {}
    )
    inputs, left_out = ([], {}) if stored else _inputs(profile, x, y, options)
    fresh = [name for name in y if name in profile.columns and name not in stored_targets]
    targets = [_field(name, profile, options, is_target=True) for name in fresh]
    if len(y) > 1 and all(_is_yes_or_no(profile.columns[each.name]) for each in targets):  # several labels a row
        targets = [Field(each.name, "number") if _is_boolean(profile.columns[each.name]) else each for each in targets]
    if len(y) == 1 and options.lists_labels:
        targets = [_as_list(each, profile.columns[each.name]) for each in targets]
    fields = {each.name: each for each in _with_notations(inputs + targets, profile, options.data.table)}
    fields |= {name: each.emptied() for name, each in stored_targets.items()}
    targets = [fields[name] for name in y if name in fields]
    if stored:
        return replace(stored, targets=targets if y else stored.targets)
    return Schema([fields[each.name] for each in inputs], targets, profile.names, left_out, profile.delimiter)


def weight_field(profile: Profile, options: ReadOptions) -> Field | None:
    if not (name := options.data.weight):
        return None
    field = Field(name, "number")
    if name in profile.columns:
        [field] = _with_notations([field], profile, options.data.table)
    return field


def time_field(profile: Profile, options: ReadOptions) -> Field | None:
    """The column that orders the rows for the split. It need not be an input."""
    if (name := options.data.time_of_split) not in profile.columns:
        return None
    field = _field(name, profile, options, is_target=False)
    [field] = _with_notations([field if field.kind == "number" else Field(name, "date")], profile, options.data.table)
    return field
