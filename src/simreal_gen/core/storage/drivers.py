"""fsspec's drivers: the options that each needs, and what its errors mean."""

import re
import ssl
from collections.abc import Iterator
from typing import Any, Literal
from urllib.parse import urlsplit

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.extras import install_line

S3_PROTOCOLS = ("s3", "s3a")
_AZURE_PROTOCOLS = ("abfs", "abfss", "az")
# Otherwise botocore sends `aws-chunked` bodies over HTTPS, which some servers store as they are.
_PLAIN_BODIES = {
    "request_checksum_calculation": "when_required",
    "response_checksum_validation": "when_required",
}
# Parts of the names of exceptions. A profile or a login stays wrong; a look-up may work next time.
_BAD_CREDENTIALS = "PartialCredentials|UnknownCredential|Profile|ConfigParse|SSO|Login"
_CREDENTIAL_LOOKUP = "Credential|Token|MetadataRetrieval|ClientAuthentication"
_BAD_REQUESTS = ("ParamValidationError", "InvalidRegionError")
_PASSING_CODES = (
    *("RequestTimeout", "IncompleteBody", "BadDigest", "XAmzContentSHA256Mismatch"),
    *("OperationAborted", "ConditionalRequestConflict", "Throttling", "IDPCommunicationError"),
)

Failure = Literal[
    "outage", "lookup", "missing", "bucket", "certificate", "credentials", "denied", "refused"
]


class StoreError(SimrealError):
    """A store refuses or does not answer. This says nothing about the files in it."""


def find_driver(url: str) -> tuple[Any, dict[str, Any]]:
    """The file system's class, and the options that the URL holds, such as a host or an account."""
    import fsspec

    protocol, _, path = url.partition("://")
    try:
        driver = fsspec.get_filesystem_class(protocol)
    except ImportError as error:
        fix = f"{str(error).rstrip('.')}."
        if protocol in S3_PROTOCOLS:
            fix = f"It comes with the `s3` extra. {install_line('s3')}"
        raise StoreError(f"{url}: the driver for {protocol}:// is not installed. {fix}") from None
    except ValueError:
        raise StoreError(
            f"{url}: there is no driver for {protocol}://. Name a folder, or s3://bucket/prefix."
        ) from None
    options = dict(driver._get_kwargs_from_urls(url))
    options.pop("version_aware", None)  # gcsfs would take the end of `run#2` for a version.
    _, at, host = path.partition("/")[0].partition("@")
    if at and protocol in _AZURE_PROTOCOLS:
        # adlfs finds the account only in hosts of Azure's public cloud.
        options["account_name"] = host.partition(".")[0]
        options |= {"account_host": host.replace(".dfs.", ".blob.")} if "." in host else {}
    return driver, options


def connect(url: str) -> Any:
    """A new client. It looks its credentials up once."""
    import fsspec

    driver, options = find_driver(url)
    options |= {"skip_instance_cache": True, "use_listings_cache": False}
    if url.partition("://")[0] in S3_PROTOCOLS:
        client = _connect_s3(driver, options, fsspec.config.conf.get("s3", {}))
    else:
        client = driver(**options)
    if (account := options.get("account_name")) and account != client.service_client.account_name:
        raise StoreError(
            f"{url}: the connection string is for the account {client.service_client.account_name}"
            f", not {account}. Unset AZURE_STORAGE_CONNECTION_STRING, or change the URL."
        )
    if (loop := getattr(client, "loop", None)) and loop.get_exception_handler() is None:
        loop.set_exception_handler(_unless_disconnected)
    return client


def _connect_s3(driver: Any, options: dict[str, Any], settings: dict[str, Any]) -> Any:
    # Retrying is done in `request`, and not in two more layers below.
    config = {"retries": {"total_max_attempts": 1}, "read_timeout": 60}
    config |= settings.get("config_kwargs", {})
    client = driver(**options, config_kwargs=_PLAIN_BODIES | config)
    # Amazon's buckets with Object Lock need the checksums.
    if re.search(r"\.amazonaws\.com(\.cn)?$", urlsplit(client.s3.meta.endpoint_url).hostname or ""):
        client = driver(**options, config_kwargs=config)
    client.retries = 1
    return client


def _unless_disconnected(loop: Any, context: dict[str, Any]) -> None:
    """aiohttp would print a traceback for each cut upload, though its request fails as well."""
    if not isinstance(context.get("exception"), ConnectionError):
        loop.default_exception_handler(context)


def classify(error: Exception) -> Failure:
    """What an error of s3fs, gcsfs or adlfs means. Only an outage and a look-up are retried."""
    causes, kind = list(_causes(error)), type(error).__name__
    status, code = next(filter(any, map(_answer, causes[:2])), (0, ""))
    if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes):
        return "certificate"
    if kind == "HTTPClientError" and isinstance(error.__context__, FileNotFoundError):
        return "certificate"  # The file of authorities is missing.
    if code in ("NoSuchBucket", "ContainerNotFound"):
        return "bucket"
    if isinstance(error, FileNotFoundError):
        return "missing"
    if (status >= 500 and status != 501) or status in (408, 429) or code in _PASSING_CODES:
        return "outage"
    if re.search(_BAD_CREDENTIALS, kind):
        return "credentials"
    # gcsfs goes on without credentials if it finds none, and gives a 403 neither type nor status.
    if (re.search(_CREDENTIAL_LOOKUP, kind) and not status) or "Anonymous caller" in str(error):
        return "lookup"
    if status in (401, 403) or isinstance(error, PermissionError) or str(error)[:9] == "Forbidden":
        return "denied"
    final = ValueError | TypeError | NotImplementedError | FileExistsError
    return "refused" if status or kind in _BAD_REQUESTS or isinstance(error, final) else "outage"


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(8):
        if error is not None:
            yield error
            error = error.__cause__ or error.__context__


def _answer(error: Any) -> tuple[int, str]:
    """The HTTP status and the store's own code, if the store answered."""
    if isinstance(response := getattr(error, "response", None), dict):
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        return status, response.get("Error", {}).get("Code", "")
    found = (getattr(error, name, None) for name in ("status_code", "status", "code"))
    status = next((one for one in found if isinstance(one, int) and one >= 300), 0)
    return status, getattr(error, "error_code", None) or ""
