"""A bar chart of feature importances."""

from app.console.charts.bars import MOST, Bar, bar_chart
from app.console.charts.svg import Chart
from app.evaluation.schemas import Metrics


def importance(metrics: Metrics) -> Chart | None:
    features = metrics.importance or []
    bars = [Bar(one.feature, one.importance) for one in features if one.importance]
    if not any(bar.value > 0 for bar in bars):
        return None
    loss = "error rate" if metrics.log_loss is None else "log loss"
    caption = "How much worse the model does when one feature is shuffled."
    if len(features) > min(MOST, len(bars)):
        caption += f" The first {min(MOST, len(bars))} of {len(features):,}."
    svg = bar_chart(f"Rise in {loss}", bars[:MOST])
    return Chart("importance", "What it relies on", caption, svg)
