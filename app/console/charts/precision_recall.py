"""What it costs in precision to find more of a class."""

from app.console.charts.axis import Axis
from app.console.charts.plot import Plot
from app.console.charts.series import series_of
from app.console.charts.svg import Chart, Key
from app.console.wording import figure
from app.training.metrics import Metrics

CAPTION = "Nearer the top right is better. In brackets, the average precision."


def precision_recall(metrics: Metrics) -> Chart | None:
    plot = Plot(Axis("Recall: share of the class found"), Axis("Precision: share of calls right"))
    legend = []
    for name, style, curves, figures in series_of(metrics):
        recall, precision = curves.precision_recall.recall, curves.precision_recall.precision
        if len(metrics.curves) == 1:
            plot.line([0, 1], [figures.support / metrics.rows] * 2, "guide", "Guessing")
        plot.line([0, *recall], [*precision[:1], *precision], style, name)
        legend.append(Key(style, f"{name} ({figure(figures.average_precision)})"))
    if not legend:
        return None
    return Chart("precision-recall", "Precision and recall", CAPTION, plot.svg(), legend)
