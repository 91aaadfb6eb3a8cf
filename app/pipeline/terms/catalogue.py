"""The expansions that are stored as arrays, in the order in which their terms follow."""

from app.pipeline.terms.base import Expansion
from app.pipeline.terms.bins import Bins
from app.pipeline.terms.calendar import Calendar
from app.pipeline.terms.kernel import Kernel
from app.pipeline.terms.pairs import Pairs
from app.pipeline.terms.ramps import Ramps
from app.pipeline.terms.rules import Rules

EXPANSIONS: dict[str, type[Expansion]] = {
    kind.name: kind for kind in (Ramps, Bins, Calendar, Pairs, Kernel, Rules)
}
