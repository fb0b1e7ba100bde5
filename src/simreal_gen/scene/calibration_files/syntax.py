"""Parses calibration files. The format is detected from the content, not from the file's name."""

import configparser
import csv
import io
import re
import struct
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage.text import MAX_YAML_BYTES, parse_json, parse_yaml, read_text
from simreal_gen.scene.calibration_files.vendors import (
    read_colmap_binary,
    read_colmap_text,
    read_matlab_script,
    read_realsense_listing,
    read_realsense_printout,
    read_ros_ini,
)

_MAX_BYTES = 64 * 2**20
_MAX_ARRAY = 1000  # longer ones are a calibration's input, such as corners, and are not unpacked
_MAT_HEADER_BYTES, _MAT_COMPRESSED = 128, 15
_YAML_PREAMBLE = re.compile(r"(?:[ \t]*(?:[%#].*|---[ \t]*)?\n)*+")
_YAML_END = re.compile(r"^(---|\.\.\.)[ \t]*$", re.MULTILINE)
_NUMERIC = r'\d\s.,;"eE+()\[\]-'
_COMMENT = re.compile(r"^[ \t]*([#%]|//|;(?=.*[A-DF-Za-df-z])).*", re.MULTILINE)
_HEADER_AND_ROW = r'[,;\t]?("?\w{1,99}"? *[,;\t] *){5}[\w ",;\t]{0,999}\n(?=.*\d).{,999}[\s,;]*$'
# Excel's `sep=` line, pandas' column numbers, empty rows, and titles: rows of one cell, with a
# word and no decimals.
_ABOVE_TABLE = re.compile(
    r"(?:(?:sep=.|0,1,2(?:,3)?|(?!.*\d\.\d)(?=.*[^\W\d]{2})[^\n,;\t:=\[{]*+(?::(?=\n-?\d))?)?"
    r'[,;\t "]*+\n){,9}+'
)


def read_document(path: str) -> Any:
    """Parse a calibration file into nested mappings, lists and scalars."""
    if (document := _read_binary(path)) is not None:
        return document
    text = read_text(path, _MAX_BYTES).replace("\N{MINUS SIGN}", "-")
    body = _COMMENT.sub("", text).strip()
    if "<opencv_storage" in text or re.search('(!!|")opencv-(nd-)?matrix', text):
        return _read_file_storage(text, path)
    if body.startswith("<") or "ParGroup:" in body:
        raise SimrealError(
            f"{path}: of XML, only OpenCV's is read, and HALCON's and Metashape's lens models are "
            "not supported. Export the camera for OpenCV, or use `simreal-gen calibrate board=`."
        )
    table = body[above.end() :] if (above := _ABOVE_TABLE.match(body[:1000])) else body
    if re.fullmatch(f"[{_NUMERIC}]+", table):
        return {"matrix": _bare_matrix(table)}
    if re.match(_HEADER_AND_ROW, table):
        return _read_table_row(table)
    for pattern, reader in (
        (r'(?s).*?Intrinsic of "', read_realsense_listing),
        (r"\[ *\d+x\d+ +p\[", read_realsense_printout),
        (r"\d+ +[A-Z_]+ +\d+ +\d+ ", read_colmap_text),
        (r"\[image\]\s+(width|height)\s+\d", read_ros_ini),
        (r"\w+ *= *\[[^\]]*\];", read_matlab_script),
    ):
        if re.match(pattern, body):
            return reader(body)
    if re.match(r"\[[\w .-]+\]\n|\w+ *=", body):
        return _read_ini(text, path)
    if re.match(r'[{\[\s]+"', body) and not path.lower().endswith((".yaml", ".yml")):
        return parse_json(re.sub(r"(?m)^[ \t]*//.*", "", text), path)  # OpenCV writes comments
    document = parse_yaml(_first_yaml_document(text, path), path, as_text=True)
    if isinstance(document, str):
        word = next(
            (w for w in re.split(r"[\s,;]", document) if re.sub(f"[{_NUMERIC}]", "", w)), ""
        )
        raise SimrealError(
            f"{path} has no named fields, and is no bare matrix as it holds {word!r:.40}. "
            "Keep only the matrix's numbers."
        )
    return document


def _first_yaml_document(text: str, path: str) -> str:
    """Drop OpenCV's `%YAML:1.0` and a ROS topic's later messages, keeping line numbers."""
    head = text[:MAX_YAML_BYTES]
    start = preamble.end() if (preamble := _YAML_PREAMBLE.match(head)) else 0
    end = _YAML_END.search(head, start)
    if end is None and len(text) > len(head):
        raise SimrealError(f"{path} is over the limit of {MAX_YAML_BYTES / 2**20:g} MB for YAML.")
    body = head[start : end.start() if end else None]
    return "\n" * head.count("\n", 0, start) + body.replace("!!python/tuple", "")


def _bare_matrix(text: str) -> list[str]:
    cells = re.findall(r'[^\s;"]+', text)
    if len(cells) in (9, 12, 16) and all(
        re.fullmatch(r"-?\d+(,\d+)?([eE].\d+)?", cell) for cell in cells
    ):
        return [cell.replace(",", ".") for cell in cells]  # a spreadsheet's decimal commas
    return re.findall(r'[^\s,;"()\[\]]+', text)


def _read_table_row(text: str) -> dict[str, str]:
    """Parse a header and one row of numbers."""
    lines = text.split("\n")[:2]
    header, row = csv.reader(lines, delimiter=max(",;\t", key=lines[0].count))
    cells = zip(header, row, strict=True) if len(header) == len(row) else ()
    return {name.strip(): cell.replace(",", ".") for name, cell in cells}


def _read_ini(text: str, path: str) -> dict[str, Any]:
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
    try:
        parser.read_file(["[camera parameters]", *map(str.strip, text.splitlines())])
    except configparser.Error as error:
        cause = str(error).rpartition("]: ")[2]
        raise SimrealError(f"{path}: not a valid INI file ({cause:.80}).") from None
    return {name: dict(parser[name]) for name in parser.sections()}


def _read_file_storage(text: str, path: str) -> Any:
    import cv2

    def unpack(node: Any) -> Any:
        if node.isMap():
            keys = node.keys()
            if len(set(keys)) < len(keys):
                raise SimrealError(f"{path}: {max(keys, key=keys.count)} appears twice; keep one.")
            return {key: unpack(node.getNode(key)) for key in keys}
        if node.isSeq():
            return [unpack(node.at(i)) for i in range(min(node.size(), _MAX_ARRAY))]
        return node.string() if node.isString() else None if node.isNone() else node.real()

    # OpenCV needs the first line, which people delete so that other parsers take the file.
    text = text.strip() + "\n"
    if not text.startswith(("%YAML", "<?xml", "{")):
        text = ('<?xml version="1.0"?>' if text[0] == "<" else "%YAML:1.0\n") + text
    try:
        storage = cv2.FileStorage()
        storage.open(text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
        return unpack(storage.root())
    except (cv2.error, UnicodeError, RecursionError) as error:
        found = re.search(r"\((\d+)\): ([^\n]*?)'?\s*$", str(error))
        cause = f", line {found[1]}: {found[2]}" if found else ""
        raise SimrealError(
            f"{path}: OpenCV cannot read it{cause}. It may be cut short; save it again."
        ) from None


def _read_binary(path: str) -> dict[str, Any] | None:
    """Read NumPy's, MATLAB's and COLMAP's binary files. None for any other."""
    file = Path(path)
    try:
        data = file.read_bytes() if file.is_file() and file.stat().st_size <= _MAX_BYTES else b""
    except OSError:
        return None  # read_text says why
    if re.match(rb"\x80[\x02-\x05]", data):
        raise SimrealError(f"{path} is a pickle, which can run code. Save it with numpy.savez.")
    try:
        if data.startswith(b"\x93NUMPY"):
            return {"matrix": np.load(io.BytesIO(data), allow_pickle=False).tolist()}
        if data.startswith(b"PK\x03\x04"):
            archive = zipfile.ZipFile(io.BytesIO(data))
            return {Path(m.filename).stem: _npz_member(archive, m) for m in archive.infolist()}
        if data.startswith(b"MATLAB "):
            return _read_mat(data)
        return read_colmap_binary(data) if data[4:8] == bytes(4) else None
    except Exception as error:  # each reader has its own dozen ways to report damage
        raise SimrealError(
            f"{path} cannot be read ({error!s:.90}). Save plain arrays again: with numpy.savez, "
            "or in MATLAB with s = toStruct(params); save('camera.mat', '-struct', 's', '-v7')."
        ) from None


def _npz_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Any:
    """Unpack an .npz member. A long or pickled one becomes text, which fails only if used."""
    if member.file_size > 8 * _MAX_ARRAY:
        return "a long array"
    data = archive.read(member)
    if b"'|O'" in data[:128]:
        return "a pickle"
    return np.load(io.BytesIO(data), allow_pickle=False).tolist()


def _read_mat(data: bytes) -> Any:
    from scipy.io import loadmat

    # SciPy parses a variable before it reaches its checksum, and damage can then crash it.
    at, room = _MAT_HEADER_BYTES, _MAX_BYTES
    while data[at : at + 4] == struct.pack("<I", _MAT_COMPRESSED):
        stream, end = zlib.decompressobj(), at + 8 + struct.unpack_from("<I", data, at + 4)[0]
        at, room = end, room - len(stream.decompress(data[at + 8 : end], room + 1))
        if room < 0 or not stream.eof:
            raise ValueError(f"it is cut short, or unpacks to over {_MAX_BYTES >> 20} MB")
    return _from_matlab(loadmat(io.BytesIO(data), simplify_cells=True))


def _from_matlab(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _from_matlab(item) for key, item in value.items() if key[:2] != "__"}
    if type(value).__name__ == "MatlabOpaque" and b"camera" in repr(value).encode().lower():
        raise ValueError("it holds a MATLAB object")
    return value.tolist() if isinstance(value, np.ndarray) else value
