import hashlib
import json
import random
import zipfile
from io import BytesIO

import numpy as np
import pytest

from app.core.errors import ClassifydError, Invalid, TooLarge
from app.registry.artifact import read_artifact, write_artifact


@pytest.fixture
def exported(artifact):
    file = BytesIO()
    write_artifact(artifact, file)
    return file.getvalue()


def edited(exported, edit):
    """The file after `edit(manifest, members)`."""
    with zipfile.ZipFile(BytesIO(exported)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members.pop("manifest.json"))
    edit(manifest, members)
    file = BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in (members | {"manifest.json": json.dumps(manifest)}).items():
            archive.writestr(name, content)
    return file


def with_array(content):
    """An edit that replaces an array, and brings its checksum into line."""

    def edit(manifest, members):
        name = next(iter(manifest["arrays"]))
        members[f"arrays/{name}.npy"] = content
        checksum = hashlib.sha256(content).hexdigest()
        manifest["arrays"][name] = {"size": len(content), "sha256": checksum}

    return edit


def npy(array):
    file = BytesIO()
    np.save(file, array)
    return file.getvalue()


def header_only(shape):
    file = BytesIO()
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue()


def assert_same(loaded, artifact):
    assert loaded.report == artifact.report
    np.testing.assert_equal(loaded.pipeline.save(), artifact.pipeline.save())


def test_a_model_reads_back_as_written(exported, artifact, settings):
    assert_same(read_artifact(BytesIO(exported), settings), artifact)
    assert not (settings.data_dir / "cache").exists()


def test_large_arrays_are_mapped_and_outlive_their_eviction(exported, artifact, settings):
    tight = settings.model_copy(update={"mapped_array_bytes": 1, "array_cache_bytes": 1})
    assert_same(read_artifact(BytesIO(exported), tight), artifact)
    assert len(list((settings.data_dir / "cache").iterdir())) == 1


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (lambda manifest, _: manifest.update(format_version=99, novelty=1), "format version 99"),
        (lambda manifest, _: manifest.update(pipeline={}), "not a sound export"),
        (lambda manifest, _: manifest["report"].update(classes=["A", "B"]), "another model"),
        (lambda _, members: members.update({"../extra": b""}), "extra"),
        (lambda _, members: members.popitem(), "disagree"),
        (lambda _, members: members.update({min(members): npy(np.zeros(1))}), "checksum"),
        (with_array(npy(np.array([{}], dtype=object))), "not numbers"),
        (with_array(header_only((10**12,))), "does not fit"),
        (with_array(npy(np.zeros((7, 7, 7)))), "not a sound export"),
    ],
)
def test_an_unsound_file_is_refused_with_its_reason(exported, settings, edit, reason):
    with pytest.raises(Invalid, match=reason):
        read_artifact(edited(exported, edit), settings)


def test_the_size_limit_applies_after_decompression(exported, settings):
    bomb = edited(exported, with_array(npy(np.zeros(1_000_000))))
    with pytest.raises(TooLarge, match="CLASSIFYD_MAX_UPLOAD_BYTES"):
        read_artifact(bomb, settings.model_copy(update={"max_upload_bytes": 1_000_000}))


def test_a_changed_byte_is_refused_or_harmless(exported, artifact, settings):
    choices = random.Random(0)
    for position in [*range(-300, 0), *choices.sample(range(len(exported)), 300)]:
        damaged = bytearray(exported)
        damaged[position] ^= choices.randrange(1, 256)
        try:
            loaded = read_artifact(BytesIO(damaged), settings)
        except ClassifydError:
            continue
        assert_same(loaded, artifact)
