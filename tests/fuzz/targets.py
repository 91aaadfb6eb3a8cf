"""What the fuzzer feeds, and what must hold for any input: an answer, or a refusal of ours.

Each target gives its seed inputs and a function of one input. `make test` runs the seeds.
"""

import gzip
import hashlib
import io
import json
import struct
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from app.config.limits import MB, Limits
from app.config.roles import Role
from app.core.errors import ClassifydError
from app.pipeline.schema import Feature, Schema
from app.registry.artifact import Artifact, read_artifact, write_artifact
from app.serving.predictor import Predictor
from app.serving.protocols import native, v2
from app.serving.protocols.call import Call
from app.settings import Settings
from app.tables.files.fileset import open_source
from app.tables.files.options import ReadOptions
from app.tables.files.scan import FileScan
from tests.learning import clouds, learn, mixed
from tests.tables.files.reading import CLEAN, CLEAN_CSV, holding, parquet, read, xlsx

LIMITS = Limits(max_upload_bytes=16 * MB, job_memory_bytes=256 * MB, max_columns=2_000)
SCORED = {"count": "numeric", "price": "numeric", "seen": "date", "city": "categorical"}


def members(archive):
    with zipfile.ZipFile(io.BytesIO(archive)) as opened:
        return {name: opened.read(name) for name in opened.namelist()}


def zipped(contents):
    with zipfile.ZipFile(sink := io.BytesIO(), "w") as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return sink.getvalue()


def files():
    """A changed zip fails its checksum, so an input that starts with `<` replaces a sheet."""
    workbook = members(xlsx(table=[list(CLEAN), *map(list, zip(*CLEAN.values(), strict=True))]))
    sheet = "xl/worksheets/sheet1.xml"
    schema = Schema(features=[Feature(name=name, type=kind) for name, kind in SCORED.items()])
    records = [dict(zip(CLEAN, row, strict=True)) for row in zip(*CLEAN.values(), strict=True)]
    texts = [
        CLEAN_CSV,
        'Title\n\ncity;count;price;seen\n"a\nb";1.234;(4,5 €);3.4.25\nNA;12;$ -;13. 4. 2025\n',
        'city\tcount\tprice\tseen\n"5\t1\t12%\tMar 2024\nb"\t2\t3%\t45366\nTotal\t3\t\t\n',
        "city    count  price seen\nOslo        1    2.5 2024-03\nNew York   22   10.0 2024-04\n",
        "@relation r\n@attribute city {a,'b c'}\n@attribute count real\n@data\n'b c',?\na,2\n",
        json.dumps(records, default=str),
        "\n".join(json.dumps(record, default=str) for record in records),
    ]

    def run(data):
        content = zipped(workbook | {sheet: data}) if data.startswith(b"<") else data
        with suppress(ClassifydError):
            found = read(content, limits=LIMITS)
            assert {len(cells) for cells in found.values.values()} == {found.profile.rows}
        with suppress(ClassifydError), holding(content) as file:
            source = open_source(file, ReadOptions(), LIMITS)
            scan = FileScan(source, ReadOptions(), schema, keep_types=True)
            for rows in scan.rows(["city", "seen"]):
                assert len(rows.values) == len(rows.kept) == len(rows)

    binary = [parquet(CLEAN), gzip.compress(CLEAN_CSV.encode(), mtime=0), workbook[sheet]]
    return [*(text.encode() for text in texts), *binary], run


def models():
    return learn("lda", *clouds(features=2)), learn("logistic", *mixed())


def rows():
    """Whatever the fast parser accepts, the general one accepts with the same values."""
    predictors, reader = [model.predictor for model in models()], native.PREDICTIONS

    def run(data):
        for predictor in predictors:
            call = Call(predictor, data, Role.TRAIN)
            try:
                fast = reader.parse_numbers(call) or reader.parse_typed(call)
            except ClassifydError:
                continue
            if fast:
                general = reader.parse_general(call)
                np.testing.assert_array_equal(fast[1].values, general[1].values)
            with suppress(ClassifydError):
                json.loads(native.predict(call).body)

    return [
        b'{"rows": [[1.5, -2e3], [0, 18000]], "include": ["records"]}',
        b'{"columns": ["x2", "x1"], "ids": [7], "rows": [[1, 2]], "unknown_keys": "ignore"}',
        b'{"rows": [{"size": 1, "mass": null, "shade": "mid"}, [0.5, 2, " pale"]]}',
        b'{"rows": [{"size": 1, "mass": 2, "shade": "mid"}, {"shade": 2, "mass": 0, "size": 3}]}',
        b'{"columns": ["shade", "mass", "size"], "rows": [["dark", null, 1], ["?", 2, 1e3]]}',
        b'{"rows": [{"x1": 1, "x2": 2}], "missing_keys": "impute"}',
    ], run


def tensors():
    """The JSON ends at the first line feed, and binary tensors follow it."""
    predictors = [model.predictor for model in models()]

    def run(data):
        text, _, binary = data.partition(b"\n")
        for predictor in predictors:
            with suppress(ClassifydError):
                v2.infer(Call(predictor, text + binary, Role.TRAIN, str(len(text))))

    def request(*inputs):
        described = [
            {"name": name, "datatype": kind, "shape": shape}
            | {"parameters": {"binary_data_size": len(raw)}}
            for name, kind, shape, raw in inputs
        ]
        head = json.dumps({"inputs": described, "parameters": {"binary_data_output": True}})
        return b"".join([head.encode(), b"\n", *(raw for *_, raw in inputs)])

    return [
        request(("x", "FP32", [2, 2], struct.pack("<4f", 1, 2, 3, 4))),
        request(
            ("size", "FP64", [1], struct.pack("<d", 1)),
            ("mass", "INT16", [1, 1], struct.pack("<h", 2)),
            ("shade", "BYTES", [1], b"\3\0\0\0mid"),
        ),
        b'{"inputs": [{"name": "x", "datatype": "FP64", "shape": [1, 2], "data": [1, 2]}]}',
    ], run


def imports():
    """Two bytes choose an export and a member. The rest replaces it, under a right checksum."""
    trained = [
        learn("knn", *mixed(30), {"k": 2}),
        learn(
            "logistic", *mixed(60), preprocess={"expand": {"ramps": 3, "pairs": 1, "kernel": 10}}
        ),
        learn("qda", *clouds(60, 2, 2), calibration="isotonic", validation={"folds": 2}),
    ]
    exports = []
    for model in trained:
        write_artifact(Artifact(model.pipeline, model.report), sink := io.BytesIO())
        exports.append(members(sink.getvalue()))
    settings = Settings(data_dir=Path(tempfile.gettempdir()), **dict(LIMITS))

    def run(data):
        if len(data) < 2:
            return
        export = exports[data[0] % len(exports)]
        name, content = list(export)[data[1] % len(export)], data[2:]
        if name != "manifest.json":
            manifest = json.loads(export["manifest.json"])
            checksum = {"size": len(content), "sha256": hashlib.sha256(content).hexdigest()}
            manifest["arrays"][name.removeprefix("arrays/").removesuffix(".npy")] = checksum
            export = export | {"manifest.json": json.dumps(manifest)}
        with suppress(ClassifydError):
            pipeline = read_artifact(
                io.BytesIO(zipped(export | {name: content})), settings
            ).pipeline
            body = json.dumps({"rows": [pipeline.schema.example()] * 2, "include": ["records"]})
            native.predict(Call(Predictor("m", 1, pipeline, LIMITS), body.encode(), Role.TRAIN))

    return [
        bytes([at, position]) + content
        for at, export in enumerate(exports)
        for position, content in enumerate(export.values())
    ], run


TARGETS = {target.__name__: target for target in (files, rows, tensors, imports)}
