"""The classes of a training table, and the one that counts as positive."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from app.classifiers.by_class import check_named
from app.errors import Invalid
from app.notices import Notice
from app.pipeline.cells import ClassMatcher, are_short_codes, check_one_type
from app.tables.table import Column
from app.values import Label, as_text, listed, quoted


def classes_of(counts: Counter[Label], *, typed_by_hand: bool) -> list[Label]:
    check_one_type(counts)
    classes = sorted(counts)
    if len(classes) < 2:
        found = f"every label is {quoted(classes[0])}" if classes else "no row has a label"
        raise Invalid("too_few_classes", f"Training needs two or more classes, but {found}.")
    if typed_by_hand:
        _check_spellings(counts)
    return classes


def _check_spellings(counts: Counter[Label]) -> None:
    """Single letters are left alone: `a` and `A` may well be two classes."""
    spellings = defaultdict(list)
    for label in sorted(counts):
        if isinstance(label, str) and len(label) > 1:
            spellings[label.casefold()].append(f"{quoted(label)} ({counts[label]:,} rows)")
    if alike := next((found for found in spellings.values() if len(found) > 1), None):
        raise Invalid(
            "ambiguous_labels",
            f"The labels {' and '.join(alike)} differ only in letter case. Spell them alike, or "
            "if they are different classes, name the target as categorical in `types`.",
        )


def check_na_is_no_class(target: Column, classes: Sequence[Label]) -> None:
    """Among labels such as EMEA and APAC, NA is as likely to be a class as a missing value."""
    if "NA" in target.markers and are_short_codes([as_text(label) for label in classes]):
        detail = (
            f"{target.markers['NA']:,} rows have the label 'NA', which may mean no label or be a "
            f"class like {listed(classes, 3)}. To keep it, give `missing_values` without it, such "
            'as []. To leave those rows out, give ["NA"].'
        )
        raise Invalid.at(["missing_values"], "ambiguous_labels", detail)


def unlabelled_notices(dropped: int, target: Column) -> list[Notice]:
    message = f"{dropped:,} {'row has' if dropped == 1 else 'rows have'} no label, and went unused."
    if target.markers:
        message += f" Read as no label: {listed(target.markers)}. `missing_values` decides that."
    return [Notice(code="unlabelled_rows", message=message)] if dropped else []


def positive_of(classes: Sequence[Label], wanted: Label | None) -> int | None:
    texts = [as_text(label) for label in classes]
    if wanted is None:
        usual = [k for k, text in enumerate(texts) if text.casefold() in ("true", "1", "yes")]
        return usual[0] if len(usual) == 1 and len(classes) == 2 else None
    if (position := ClassMatcher(classes).find(wanted)) is None:
        check_named(["positive_class"], [as_text(wanted)], classes)
    if len(classes) > 2:
        detail = f"`positive_class` is for two classes, and there are {listed(classes)}."
        raise Invalid.at(["positive_class"], "invalid_request", detail)
    return position
