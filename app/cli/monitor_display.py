"""Printing how a version does on new rows: an evaluation, the monitor, and outcomes."""

from collections.abc import Sequence
from typing import Any

from app.cli.display import (
    METRICS,
    counted_rows,
    printable,
    show_decisions,
    show_fairness,
    show_table,
)

MAX_FEATURES = 10


def show_evaluation(evaluation: dict[str, Any]) -> None:
    metrics = evaluation["metrics"]
    print(f"{_title(evaluation)}, on {counted_rows(metrics['rows'])} with a label.")
    show_table(METRICS, [[metrics[name] for name in METRICS]])
    show_decisions(metrics)
    show_fairness(evaluation)
    _show_drift(evaluation["drift"])
    _show_notices("Warning", evaluation["warnings"])


def show_monitor(report: dict[str, Any]) -> None:
    print(
        f"{_title(report)}: {counted_rows(report['rows'])} from {_time(report['since'])} until "
        f"{_time(report['until'])} UTC, {report['outcomes']:,} with an outcome."
    )
    if periods := [each for each in report["periods"] if each["rows"] or each["outcomes"]]:
        rows = [[_time(each["since"]), *_figures(each)] for each in periods]
        headings = ["from (UTC)", "rows", "expected accuracy", "measured", "alerts"]
        show_table(headings, [*rows, ["all", *_figures(report)]])
        if report["metrics"]:
            show_decisions(report["metrics"])
        show_fairness(report)
        _show_drift(report["drift"])
    else:
        print("Rows count under their own time. For earlier ones, give --since or --by month.")
    for other in report["versions"]:
        if other["version"] != report["version"] or len(report["versions"]) > 1:
            served, number = counted_rows(other["rows"]), other["version"]
            print(f"Version {number} served {served} in this time. See --version {number}.")
    for kind, where in ("counts", "these figures"), ("log", "the log"):
        if dropped := report["dropped"][kind]:
            print(f"Warning: {counted_rows(dropped)} got an answer, but did not reach {where}.")
    _show_notices("Alert", report["alerts"])
    _show_notices("Alert, on the latest rows", report["recent_alerts"])
    if not report["alerts"] + report["recent_alerts"]:
        print("No alerts.")


def show_outcomes(receipt: dict[str, Any]) -> None:
    sent = receipt["matched"] + receipt["unmatched"] + receipt["ambiguous"]
    print(
        f"Matched {receipt['matched']:,} of {sent:,} ids, "
        f"and changed the outcome of {counted_rows(receipt['changed'])}."
    )
    if skipped := receipt["skipped"]:
        print(f"Skipped {counted_rows(skipped)} with no id or no usable label.")
    if unmatched := receipt["unmatched_ids"]:
        print(printable(f"Among those not in the log: {', '.join(map(str, unmatched))}"))
    _show_notices("Warning", receipt["warnings"])


def show_predictions(rows: Sequence[dict[str, Any]]) -> None:
    if not rows:
        print("The log has no such rows.")
        return
    lines = [
        [
            _label(row["id"]),
            _time(row["time"]),
            row["version"],
            _label(row["prediction"]),
            "(superseded)" if row["superseded"] else _label(row["outcome"]),
            row["job"],
        ]
        for row in rows
    ]
    show_table(["id", "time (UTC)", "version", "prediction", "outcome", "job"], lines)


def show_replays(rows: Sequence[dict[str, Any]]) -> None:
    for row in rows:
        rule = "its own rule" if row["threshold"] is None else f"the threshold {row['threshold']:g}"
        asker = _label(row["actor"]) or "A caller without a key"
        result = "The version is deleted, so it cannot be replayed."
        if replay := row.get("replay"):
            result = f"The replay {'matches' if replay['matches'] else 'differs'}."
        print(
            f"{_label(row['id'])}: {asker} asked at {_time(row['served_at'])}, and version "
            f"{row['version']} answered {_label(row['prediction'])} under {rule}. {result}"
        )


def _label(label: object) -> str | None:
    return None if label is None else printable(str(label))


def _figures(period: dict[str, Any]) -> list[object]:
    expected, estimated, metrics = None, period["estimated"], period["metrics"]
    if estimated and estimated["corrected"]:
        expected = "{value:.3f} ({low:.3f} to {high:.3f})".format(**estimated["accuracy"])
    return [f"{period['rows']:,}", expected, metrics and metrics["accuracy"], len(period["alerts"])]


def _show_drift(drift: list[dict[str, Any]]) -> None:
    drifted = [each for each in drift if each["level"] != "stable"]
    print(f"Features that drifted: {len(drifted):,} of {len(drift):,}.")
    columns = ["level", "psi", "missing", "unseen", "out_of_range"]
    if shown := drifted[:MAX_FEATURES]:
        rows = [[printable(each["feature"]), *map(each.get, columns)] for each in shown]
        show_table(["feature", *columns], rows)


def _show_notices(kind: str, notices: list[dict[str, Any]]) -> None:
    for notice in notices:
        print(f"{kind}: {printable(notice['message'])}")


def _title(answer: dict[str, Any]) -> str:
    if answer.get("all_versions"):
        return f"All versions of {answer['model']}"
    return f"Version {answer['version']} of {answer['model']}"


def _time(text: str) -> str:
    return text[:16].replace("T", " ")
