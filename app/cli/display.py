"""Printing API responses. Users' text is never interpreted as markup or as escape codes."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

METRICS = ("accuracy", "balanced_accuracy", "macro_f1", "roc_auc", "log_loss")


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def show_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def show_version(version: dict[str, Any]) -> None:
    used = sum(feature["used"] for feature in version["features"])
    print(
        f"Trained version {version['version']} of {version['model']}: {version['algorithm']}, on "
        f"{version['rows']:,} rows, {used:,} features and {len(version['classes']):,} classes."
    )
    if metrics := version["metrics"]:
        show_table(METRICS, [[metrics[name] for name in METRICS]])
        show_decisions(metrics)
    show_fairness(version)
    for warning in version["warnings"]:
        print(f"Warning: {printable(warning['message'])}")
    if promotion := version.get("promotion"):
        _show_checks(promotion["checks"], promotion["reason"])
        _show_reason(promotion["reason"])
    elif not version["serving"]:
        print(f"To serve it: classifyd promote {version['model']} {version['version']}")


def show_fairness(answer: dict[str, Any]) -> None:
    """Of a version, an evaluation or the monitor."""
    rows = [
        [
            printable(f"{group['column']}: {group['value'] or '(missing)'}"),
            f"{group['rows']:,}",
            group["selection_rate"],
            (interval := group["intervals"].get("favourable_ratio"))
            and "{:.2f} ({low:.2f} to {high:.2f})".format(group["favourable_ratio"], **interval),
            group["false_positive_rate"],
            group["false_negative_rate"],
        ]
        for group in answer.get("fairness") or ()
    ]
    if rows:
        show_table(["group", "rows", "positive", "favourable ratio", "FPR", "FNR"], rows)


def show_decisions(metrics: dict[str, Any]) -> None:
    """What matters for a rare class, of which accuracy says nothing."""
    if (positive := metrics["positive_class"]) is not None:
        precision, recall = _cell(metrics["precision"]), _cell(metrics["recall"])
        print(printable(f"For the class {positive}, precision is {precision} and recall {recall}."))
    if (cost := metrics["mean_cost"]) is not None:
        interval = (metrics["intervals"] or {}).get("mean_cost")
        bounds = " (95% interval {low:,.3f} to {high:,.3f})".format(**interval) if interval else ""
        print(f"The mean cost is {cost:,.3f} a row{bounds}.")


def show_comparison(comparison: dict[str, Any]) -> None:
    first, second = comparison["versions"]
    verdict = comparison["verdict"] or "no verdict without labelled rows"
    print(f"Version {second} of {comparison['model']} against version {first}: {verdict}.")
    if difference := comparison["difference"]:
        print(_describe(difference))
    if (decisions := comparison["decision_difference"]) and _describe(decisions) != _describe(
        difference
    ):
        print(f"By the rule of version {first}: {_describe(decisions)}")
    pairs = zip(comparison["versions"], comparison["metrics"], strict=True)
    rows = [[number, *map((metrics or {}).get, METRICS)] for number, metrics in pairs]
    show_table(["version", *METRICS], rows)
    if changes := comparison["changes"]:
        print(f"The answer changes for {changes['changed']:,} of {counted_rows(changes['rows'])}.")
    for kind, notices in ("Breaks", comparison["breaks"]), ("Warning", comparison["warnings"]):
        for notice in notices:
            print(f"{kind}: {printable(notice['message'])}")
    promotion = comparison["promotion"]
    _show_checks(comparison["checks"], promotion["reason"] if promotion else "")
    if promotion:
        _show_reason(promotion["reason"])


def _describe(difference: dict[str, Any]) -> str:
    return (
        "On {rows:,} rows, {metric} changes by {value:+.3g} "
        "(95% interval {low:+.3g} to {high:+.3g}).".format(**difference)
    )


def _show_reason(reason: str) -> None:
    print(printable(reason).replace("`accept_data`", "--accept-data"))


def _show_checks(checks: Iterable[dict[str, Any]], reason: str) -> None:
    """The gate's reason may quote one of them already."""
    for check in checks:
        if check["message"] not in reason:
            print(f"Suspect: {printable(check['message'])}")


def show_alias(alias: dict[str, Any]) -> None:
    print("The alias {alias} of {model} now points to version {version}.".format(**alias))
    if canary := alias.get("canary"):
        share = f"{100 * canary['share']:g}%"
        print(f"Version {canary['version']}, its canary, takes {share} of the predictions.")


def show_summary(summary: dict[str, Any], job: str) -> None:
    """Print a scoring job's summary to standard error, apart from the scored table."""
    lines = [
        f"Scored {counted_rows(summary['rows'])}: {summary['errors']:,} with an error, "
        f"{summary['warnings']:,} with a warning.",
        *(
            f"Error in {counted_rows(one['rows'])}: {one['message']}"
            for one in summary["commonest_errors"]
        ),
        *(f"Warning: {notice['message']}" for notice in summary["notices"]),
        *(f"Suspect: {check['message']}" for check in summary.get("checks", ())),
        f"The job is {job}.",
    ]
    print(*map(printable, lines), sep="\n", file=sys.stderr)


def counted_rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"


def show_models(models: Sequence[dict[str, Any]]) -> None:
    if not models:
        print("There are no models yet. Make one with `classifyd train`.")
        return
    rows = [
        [
            m["name"],
            m["serving"] or None,
            m["latest"],
            [f"{a}={v}" for a, v in m["aliases"].items()],
        ]
        for m in models
    ]
    show_table(["model", "serving", "latest", "aliases"], rows)


def show_versions(versions: Sequence[dict[str, Any]]) -> None:
    rows = [
        [
            f"{v['version']}{' (serving)' * v['serving']}",
            *(v[name] for name in ("algorithm", "rows", "accuracy", "aliases")),
            v["created_at"][:16].replace("T", " "),
        ]
        for v in versions
    ]
    show_table(["version", "algorithm", "rows", "accuracy", "aliases", "created (UTC)"], rows)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    columns = (Column(heading, overflow="fold") for heading in headings)
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*map(_cell, row))
    Console(markup=False, emoji=False, highlight=False).print(table)


def _cell(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(value)
    if isinstance(value, float):
        return f"{value:.3f}"
    return "-" if value is None else str(value)
