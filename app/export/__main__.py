"""The export process: reads an `Export` as JSON, and writes the file or the reason for refusing."""

import sys

from app.core.errors import Invalid
from app.export.process import REFUSED
from app.export.request import Export


def print_export(export: Export) -> bytes:
    """Imports only the library that the format needs."""
    if export.format == "sql":
        from app.export.sql import print_sql

        return print_sql(export)
    if export.format == "onnx":
        from app.export.onnx_graph import print_onnx

        return print_onnx(export)
    from app.export.scorecard import print_points, print_scorecard

    return print_points(export) if export.format == "points" else print_scorecard(export)


if __name__ == "__main__":
    try:
        sys.stdout.buffer.write(print_export(Export.model_validate_json(sys.stdin.buffer.read())))
    except Invalid as error:
        sys.stdout.buffer.write(error.detail.encode())
        sys.exit(REFUSED)
