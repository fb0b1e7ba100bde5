"""What S3 can do beyond fsspec: conditional requests, and aborting multipart uploads.

A conditional request returns whether it was carried out. Other stores, and some S3 servers, refuse
them all, so False need not mean that the object has changed. Other servers ignore the conditions.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeGuard

from simreal_gen.core.storage.client import S3_PROTOCOLS, Refusal, request
from simreal_gen.core.storage.location import Location, StorePath

# One request may copy 5 GB, but must end within the time-out.
_LARGEST_COPY_BYTES = 10**9


class OpenUpload(NamedTuple):
    """A multipart upload that was never completed. Its parts are billed, but not listed."""

    path: StorePath
    upload_id: str


def etag(path: Location) -> str | None:
    """Return an object's ETag, or None if it is missing or not on S3."""
    if _is_s3(path):
        with suppress(FileNotFoundError):
            return str(_call(path, "head_object")["ETag"])
    return None


def create(path: StorePath, data: bytes) -> bool:
    """Write an object unless it exists, which Google's and Azure's drivers can do too."""
    url = path.url
    return _is_done(lambda: request(url, lambda s: s.pipe_file(url, data, mode="create"), True))


def replace(path: StorePath, data: bytes, seen: str | None) -> bool:
    """Write an object if its ETag is still `seen`."""
    return bool(seen) and _is_done(lambda: _call(path, "put_object", Body=data, IfMatch=seen))


def copy(source: StorePath, path: StorePath, seen: str | None, size_bytes: int = 0) -> bool:
    """Copy an object to `path` if the ETag there is still `seen` (None: if it is still missing)."""
    if not _is_s3(path) or size_bytes > _LARGEST_COPY_BYTES:
        return False
    condition = {"IfMatch": seen} if seen else {"IfNoneMatch": "*"}
    origin = _address(source)
    return _is_done(lambda: _call(path, "copy_object", CopySource=origin, **condition))


def remove(path: StorePath, seen: str | None) -> bool:
    """Delete an object if its ETag is still `seen`."""
    return bool(seen) and _is_done(lambda: _call(path, "delete_object", IfMatch=seen))


def open_uploads(folder: Location, start: str = "") -> list[OpenUpload]:
    """List the unfinished uploads whose names begin with `start`. Empty if that is not allowed."""
    if _is_s3(folder):
        with suppress(Refusal, FileNotFoundError):
            below = _address(folder / "")["Key"]
            found = _call(folder, "list_multipart_uploads", Prefix=below + start)
            return [
                OpenUpload(folder / one["Key"].removeprefix(below), one["UploadId"])
                for one in found.get("Uploads", ())
            ]
    return []


def abort_uploads(uploads: list[OpenUpload]) -> None:
    for path, upload_id in uploads:
        with suppress(Refusal, FileNotFoundError):
            _call(path, "abort_multipart_upload", UploadId=upload_id)


def _is_done(action: Callable[[], object]) -> bool:
    with suppress(Refusal, FileNotFoundError):
        action()
        return True
    return False


def _is_s3(path: Location) -> TypeGuard[StorePath]:
    return isinstance(path, StorePath) and path.url.partition("://")[0] in S3_PROTOCOLS


def _call(path: StorePath, method: str, **arguments: Any) -> Any:
    """Call an S3 API method on an object. s3fs drops the arguments that it does not take."""
    return request(path.url, lambda s: s.call_s3(method, **_address(path), **arguments), True)


def _address(path: StorePath) -> dict[str, str]:
    """Split a URL into bucket and key. An access point's ARN has a slash of its own."""
    match = re.fullmatch(r"\w+://(arn:[^/]*accesspoint/[^/]+|[^/]+)/?(.*)", path.url, re.DOTALL)
    assert match
    return {"Bucket": match[1], "Key": match[2]}
