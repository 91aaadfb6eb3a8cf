"""Hits against false alarms, as the threshold falls."""

from app.console.charts.axis import Axis
from app.console.charts.plot import Plot
from app.console.charts.series import series_of
from app.console.charts.svg import Chart, Key
from app.console.wording import figure
from app.training.metrics import Metrics


def roc(metrics: Metrics) -> Chart | None:
    plot, legend = Plot(Axis("False positive rate"), Axis("True positive rate")), []
    plot.line([0, 1], [0, 1], "guide")
    for name, style, curves, figures in series_of(metrics):
        plot.line(curves.roc.false_positive_rate, curves.roc.true_positive_rate, style, name)
        legend.append(Key(style, f"{name} ({figure(figures.roc_auc)})"))
    caption = "Nearer the top left is better, and the diagonal is guessing. In brackets, the area."
    return Chart("roc", "ROC curve", caption, plot.svg(), legend) if legend else None
