import json
import logging

from app.core.logs import JsonLines


def test_a_trace_has_types_and_frames_but_no_value(caplog):
    value = "a patient's name"
    try:
        try:
            float(value)
        except ValueError as error:
            raise KeyError(value) from error
    except KeyError:
        logging.getLogger("app").exception("It failed.\nTwice.")
    line = JsonLines().format(caplog.records[0])
    trace = json.loads(line)["trace"]
    assert (trace[0], trace[2]) == ("KeyError", "ValueError")
    assert trace[1].startswith(f"{__file__}:")
    assert "patient" not in line
    assert "\n" not in line
