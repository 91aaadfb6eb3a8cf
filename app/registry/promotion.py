"""The gate: moving an alias on a verdict, in the transaction that records a job's result."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from app.core.notices import Notice
from app.core.values import listed, quoted
from app.evaluation.verdict import ComparisonResult, Gate, Promotion
from app.registry.aliases import Attribution, move_alias
from app.registry.models import PRODUCTION, ModelState
from app.registry.versions import begin_addition

_FINDINGS = {
    "better": "is better than",
    "worse": "is worse than",
    "equivalent": "is equivalent to",
    "inconclusive": "is not shown to be better than",
}


def find_champion(state: ModelState, alias: str) -> int | None:
    """The version that the alias points to, or would be pinned to."""
    return state.aliases.get(alias, state.find())


@dataclass(frozen=True)
class PendingPromotion:
    """A candidate's case for taking an alias."""

    gate: Gate
    champion: int | None
    """The version that it was compared with. None if no version was serving."""
    result: ComparisonResult
    breaks: Sequence[Notice] = ()
    blocked_by: str | None = None
    """Why it must be held back whatever the verdict, as the end of a sentence about it."""

    def decide(
        self,
        connection: Connection,
        name: str,
        actor: str | None,
        candidate: int | None = None,
        *,
        needs_approval: bool = False,
    ) -> Promotion:
        """Lock the model, pin its unset aliases, and say whether the alias is to move.

        A `candidate` of None is a version that the transaction is about to add. Once the aliases
        are pinned, it cannot serve by being the newest.
        """
        state, alias = begin_addition(connection, name), self.gate.alias
        if (serving := state.find()) is not None:
            by = Attribution(actor=actor, reason="Pinned to the serving version by a gate.")
            for unset in sorted({PRODUCTION, alias} - state.aliases.keys()):
                move_alias(connection, name, unset, serving, by=by)
        subject = "the new version" if candidate is None else f"version {candidate}"
        refusal = self._conflict(state, candidate) or self._shortcoming(subject)
        awaits_approval = needs_approval and alias == PRODUCTION and not refusal
        if refusal:
            outcome = f"Not promoted: {refusal}"
        elif awaits_approval:
            outcome = f"Awaiting approval: {self._merit(subject)}. Someone who did not train it "
            outcome += "may point `production` at it"
        else:
            outcome = f"Promoted: {self._merit(subject)}"
            if canary := state.canaries.get(alias):
                outcome += f". This ends the canary of version {canary.version}"
        return Promotion(
            alias=alias,
            moved=not (refusal or awaits_approval),
            awaits_approval=awaits_approval,
            verdict=self.result.verdict,
            reason=f"{outcome}. {self.result.reason}".strip(),
            compared_with=self.champion,
            difference=self.result.difference,
            breaks=list(self.breaks),
            checks=list(self.result.checks),
            suspect_datasets=self.result.suspect_datasets,
            suspect_log=list(self.result.suspect_log),
            decision_difference=self.result.decision_difference,
        )

    def _conflict(self, state: ModelState, candidate: int | None) -> str | None:
        alias, current = quoted(self.gate.alias), find_champion(state, self.gate.alias)
        if candidate is not None and candidate not in state.versions:
            return f"version {candidate} has been deleted"
        if current is not None and current == candidate:
            return f"version {candidate} already answers for {alias}, whatever the verdict"
        if current == self.champion:
            return None
        if current is None and self.champion in state.versions:
            return f"no version is serving, so {alias} cannot move from version {self.champion}"
        if current is None:
            return f"version {self.champion}, which was compared, has been deleted"
        return f"{alias} now points to version {current}, which is not the one that was compared"

    def _shortcoming(self, subject: str) -> str | None:
        if self.result.is_suspect:
            return f"the new data is suspect beside version {self.champion}"
        if self.breaks:
            codes = listed(dict.fromkeys(each.code for each in self.breaks))
            return f"{subject} would break requests that suit version {self.champion} ({codes})"
        if self.blocked_by:
            return f"{subject} {self.blocked_by}"
        if self.champion is None:
            return None
        if (verdict := self.result.verdict) is None:
            return "there is no verdict"
        result, is_lenient = self.result, self.gate.condition == "not_worse"
        # The verdict covers the decisions too, and this is of the second question alone.
        own = (
            result.difference.verdict
            if result.difference and result.decision_difference
            else verdict
        )
        are_worse = "are worse" if verdict == "worse" else "may be worse"
        if own == "better" or (is_lenient and result.not_worse):
            decisions = (
                f"the decisions of {subject} {are_worse} than those of version {self.champion}"
            )
            return decisions if result.decides_worse else None
        if result.decides_worse:
            return (
                f"{subject} {_FINDINGS[own]} version {self.champion}, and its decisions {are_worse}"
            )
        if is_lenient and verdict == "inconclusive":
            return f"{subject} may be worse than version {self.champion} by more than the margin"
        return f"{subject} {_FINDINGS[verdict]} version {self.champion}"

    def _merit(self, subject: str) -> str:
        if self.champion is None:
            return f"{subject} is the first to serve, so there was none to beat"
        if self.result.verdict == "better":
            return f"{subject} is better than version {self.champion}"
        return f"{subject} is not worse than version {self.champion} by more than the margin"


def carry_out(
    connection: Connection, name: str, promotion: Promotion, version: int, actor: str | None
) -> None:
    """Move the alias if `PendingPromotion.decide` said so, earlier in the same transaction."""
    if promotion.moved:
        by = Attribution(actor=actor, reason=promotion.reason)
        move_alias(connection, name, promotion.alias, version, promotion.compared_with or 0, by)
