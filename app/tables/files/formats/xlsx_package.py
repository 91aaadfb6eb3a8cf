"""Finding a workbook's parts in its zip archive, by their relationships (ECMA-376, part 2).

Excel keeps them under `xl/`, with fixed names. Other programs may put them anywhere.
"""

import io
import posixpath
import re
import zipfile
from urllib.parse import unquote
from xml.etree import ElementTree

WORKBOOK = "xl/workbook.xml"
WORKBOOK_LINKS = "xl/_rels/workbook.xml.rels"
STYLES = "xl/styles.xml"

_PACKAGE_LINKS = "_rels/.rels"
_USUAL_PACKAGE_LINKS = (
    '<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">'
    f'<Relationship Id="rId1" Target="{WORKBOOK}" Type="http://schemas.openxmlformats.org/'
    'officeDocument/2006/relationships/officeDocument"/></Relationships>'
)
_FIXED_NAMES = {"styles": STYLES, "sharedStrings": "xl/sharedStrings.xml"}
_HEAD = 1 << 16
_WORKBOOK_ELEMENT = re.compile(rb"<(?:\w+:)?workbook\b")


def find_workbook(archive: zipfile.ZipFile) -> str | None:
    """The name of the workbook's part. None if the archive is some other document."""
    names = _names(archive)
    if _PACKAGE_LINKS in names:
        for link in ElementTree.fromstring(_head(archive, names[_PACKAGE_LINKS])):
            main = (
                names.get(target_of(link, "").lower()) if _kind(link) == "officeDocument" else None
            )
            if main and _WORKBOOK_ELEMENT.search(_head(archive, main)):
                return main
    return names.get(WORKBOOK)


def target_of(link: ElementTree.Element, source: str) -> str:
    """The name of the part that a relationship of the part `source` points to."""
    path = posixpath.join("/", posixpath.dirname(source), unquote(link.get("Target", "")))
    return posixpath.normpath(path).lstrip("/")


def read_part(archive: zipfile.ZipFile, name: str) -> bytes:
    return archive.read(_names(archive)[name.lower()])


def with_usual_layout(content: bytes) -> bytes:
    """The workbook with its parts where Excel puts them, which is where fastexcel looks."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        workbook = find_workbook(archive) or WORKBOOK
        folder, name = posixpath.split(workbook)
        links = ElementTree.fromstring(
            read_part(archive, posixpath.join(folder, "_rels", f"{name}.rels"))
        )
        if workbook == WORKBOOK and all(map(_is_usual, links)):
            return content
        names, moves = _names(archive), {workbook.lower(): WORKBOOK}
        for link in links:
            if (part := target_of(link, workbook).lower()) in names:
                moved = _FIXED_NAMES.get(_kind(link), f"xl/worksheets/{len(moves)}.xml")
                link.set("Target", "/" + moves.setdefault(part, moved))
        sink = io.BytesIO()
        with zipfile.ZipFile(sink, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as copy:
            copy.writestr(_PACKAGE_LINKS, _USUAL_PACKAGE_LINKS)
            copy.writestr(WORKBOOK_LINKS, ElementTree.tostring(links))
            for part, moved in moves.items():
                copy.writestr(moved, archive.read(names[part]))
    return sink.getvalue()


def _is_usual(link: ElementTree.Element) -> bool:
    part, kind = target_of(link, WORKBOOK), _kind(link)
    if kind in _FIXED_NAMES:
        return part == _FIXED_NAMES[kind]
    return kind != "worksheet" or link.get("Target") in (f"/{part}", part.removeprefix("xl/"))


def _kind(link: ElementTree.Element) -> str:
    return link.get("Type", "").rpartition("/")[2]


def _names(archive: zipfile.ZipFile) -> dict[str, str]:
    """By their lower case, since letter case does not tell parts apart."""
    return {name.lower(): name for name in archive.namelist()}


def _head(archive: zipfile.ZipFile, name: str) -> bytes:
    with archive.open(name) as part:
        return part.read(_HEAD)
