"""The ZIP archive of a 3MF file, and what slicers note in it."""

import io
import zipfile
import zlib
from urllib.parse import unquote
from xml.etree.ElementTree import Element

from simreal_gen.assets.formats.limits import MAX_FILE_BYTES, MAX_XML_TAGS, check_triangles
from simreal_gen.assets.formats.source import Source
from simreal_gen.core.text import decode
from simreal_gen.core.xml_text import parse_xml

_SOLID, _NEGATIVE = ("ModelPart", "normal_part"), ("NegativeVolume", "negative_part")


class Package:
    """The files inside a 3MF file, which are unpacked within the limits of a mesh file."""

    def __init__(self, source: Source) -> None:
        try:
            self._archive = zipfile.ZipFile(io.BytesIO(source.data))
        except zipfile.BadZipFile:
            raise ValueError("it is cut short, or is no ZIP archive") from None
        self.source, self._bytes, self._tags = source, 0, 0
        self._members = {member_name(each.filename): each for each in self._archive.infolist()}

    def read(self, name: str) -> bytes:
        if (member := self._members.get(member_name(name))) is None:
            raise ValueError(f"it lacks {name}")
        self._bytes += member.file_size
        if self._bytes > MAX_FILE_BYTES:
            raise ValueError(f"it unpacks to over the limit of {MAX_FILE_BYTES // 2**20} MB")
        if member.flag_bits & 1 or member.compress_type > zipfile.ZIP_DEFLATED:
            raise ValueError(f"{name} is encrypted, or packed in a way that 3MF does not allow")
        try:
            with self._archive.open(member) as stream:
                return stream.read(member.file_size)  # without a size, all would be unpacked first
        except (zipfile.BadZipFile, zlib.error, EOFError):
            raise ValueError(f"{name} inside it is damaged") from None

    def xml(self, name: str) -> Element:
        """Parse a member. Its tags lose their namespaces' prefixes."""
        text = decode(self.read(name))
        check_triangles(self.source.path, text.count("<triangle "))
        root = parse_xml(text, f"{self.source.path}: {name}", MAX_XML_TAGS - self._tags)
        self._tags += text.count("<")
        for element in root.iter():
            if ":" in element.tag:
                element.tag = element.tag.rpartition(":")[2]
        return root

    def root_model(self) -> str:
        """Name the member that holds the build."""
        links = self._optional("_rels/.rels")
        models = (
            link.get("Target", "") for link in links if link.get("Type", "").endswith("/3dmodel")
        )
        return member_name(next(models, "3D/3dmodel.model"))

    def slicer_aids(self) -> tuple[dict[str, list[slice]], set[tuple[str, str]]]:
        """Find modifiers and support blockers, which slicers store as if they were solid.

        PrusaSlicer's are ranges of an object's triangles, Bambu Studio's an object's components.
        """
        ranges: dict[str, list[slice]] = {}
        for whole in self._optional("Metadata/Slic3r_PE_model.config"):
            for volume in whole.iter("volume"):
                notes = {note.get("key"): note.get("value") for note in volume}
                if self._is_aid(notes.get("volume_type")) or notes.get("modifier") == "1":
                    span = slice(int(volume.attrib["firstid"]), int(volume.attrib["lastid"]) + 1)
                    ranges.setdefault(whole.attrib["id"], []).append(span)
        return ranges, {
            (whole.attrib["id"], part.attrib["id"])
            for whole in self._optional("Metadata/model_settings.config")
            for part in whole.iter("part")
            if self._is_aid(part.get("subtype"))
        }

    def _is_aid(self, kind: str | None) -> bool:
        if kind in _NEGATIVE:
            raise self.source.refusal("a slicer's negative volume", "with that cut out, or as STL")
        return kind not in (None, *_SOLID)

    def _optional(self, name: str) -> list[Element]:
        return list(self.xml(name)) if member_name(name) in self._members else []


def member_name(name: str) -> str:
    """One spelling for all that name the same member."""
    return unquote(name).replace("\\", "/").lstrip("/").lower()
