"""Single requests to fsspec's filesystems, and what their failures mean. `remote` adds the patience."""

import os
import re
from contextlib import suppress
from typing import Any, NamedTuple

from melfeed.errors import DataError, StorageError
from melfeed.options import shown

CONNECTIONS = 64
# Only plain storage: fsspec's other protocols unpack archives, log in to hosts or import code.
PROTOCOLS = ("s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "oss", "hf", "http", "https", "memory")

_HOPELESS = re.compile("Credential|Token|Profile|Config|Validation|Certificate")  # in the names of exceptions
_TAGS = ("ETag", "etag", "blob_id", "LastModified", "Last-Modified", "mtime", "created")

# By process id. A forked child makes its own and keeps its parent's, whose finalisers would close shared sockets.
_connected: dict[tuple[int, str, str], Any] = {}


class Entry(NamedTuple):
    """An object's size, and a tag that changes when it is written. A prefix is `FOLDER`."""

    st_size: int
    tag: str = ""

    @classmethod
    def of(cls, info: dict[str, Any]) -> Entry:
        tag = next(filter(None, map(info.get, _TAGS)), "")
        return FOLDER if info.get("type") == "directory" else cls(info.get("size", info.get("Size")) or 0, str(tag))


FOLDER = Entry(-1)


def filesystem(url: str) -> Any:
    protocol, _, rest = url.partition("://")
    if protocol not in PROTOCOLS or "::" in url:
        schemes = ", ".join(f"{name}://" for name in PROTOCOLS)
        raise DataError(f"{shown(url)}: this kind of URL is not read. Use a local path, or one of {schemes} with no ::")
    key = (os.getpid(), protocol, host := rest.partition("/")[0])
    if re.search(":.*@", host) and not protocol.startswith("http"):
        raise StorageError(f"{shown(url)}: credentials are not taken from a URL. Set the provider's own configuration.")
    return _connected.get(key) or _connected.setdefault(key, _connect(url, protocol))


def _connect(url: str, protocol: str) -> Any:
    import fsspec

    try:
        kind = fsspec.get_filesystem_class(protocol)
    except ImportError as error:
        remedy = "Run: pip install 'melfeed[s3]'" if protocol.startswith("s3") else f"{error}."
        raise StorageError(f"{shown(url)}: the package for {protocol}:// is not installed. {remedy}") from None
    options = {**kind._get_kwargs_from_urls(url), "skip_instance_cache": True, "use_listings_cache": False}
    if protocol.startswith("http"):  # fsspec's own retries would multiply ours, and log the URL's password
        return kind(**options, retries=0)
    if not _is_s3(kind):
        return kind(**options)
    # The retries of botocore and of s3fs would multiply ours.
    ours = {"max_pool_connections": CONNECTIONS, "retries": {"total_max_attempts": 1}}
    system = kind(**options, config_kwargs=ours | fsspec.config.apply_config(kind, {}).get("config_kwargs", {}))
    system.retries = 1
    return system


def _is_s3(system: Any) -> bool:
    return hasattr(system, "call_s3")


def _from_s3(system: Any, path: str, **options: str) -> tuple[bytes, dict[str, Any]]:
    """An object and the reply's headers. `cat_file` keeps those to itself, and may send a HEAD first."""
    from fsspec.asyn import sync

    async def request() -> tuple[bytes, dict[str, Any]]:
        bucket, key, _ = system.split_path(path)
        reply = await system._call_s3("get_object", Bucket=bucket, Key=key, **options, **system.req_kw)
        try:
            return await reply["Body"].read(), reply
        finally:
            reply["Body"].close()

    return sync(system.loop, request)  # type: ignore[no-any-return]


def get(system: Any, path: str, start: int, end: int | None) -> tuple[bytes, int | None]:
    """The reply for a range, and the whole object's size if the reply tells it."""
    try:
        if _is_s3(system):
            content, reply = _from_s3(system, path, Range=f"bytes={start}-{'' if end is None else end - 1}")
            size = reply.get("ContentRange", "").rpartition("/")[2]
            return content, int(size) if size.isdecimal() else None
        if start == 0 and end is None:
            return (content := bytes(system.cat_file(path))), len(content)
        return bytes(system.cat_file(path, start=start, end=end)), None
    except Exception as error:
        if status(error) != 416:  # the range starts past the end
            raise
        return b"", None


def swap(system: Any, path: str, old: bytes | None, new: bytes) -> bool:
    """Write an object if it holds `old`, and say whether it now holds `new`. Only S3 makes that one step."""
    now, reply = None, dict[str, Any]()
    with suppress(FileNotFoundError):
        now, reply = _from_s3(system, path) if _is_s3(system) else (system.cat_file(path), {})
    if now != old:
        return now == new  # as after a try whose reply was lost
    if _is_s3(system):  # `pipe_file` would drop the condition from a large upload
        bucket, key, _ = system.split_path(path)
        condition = {"IfMatch": reply["ETag"]} if reply else {"IfNoneMatch": "*"}
        system.call_s3("put_object", Bucket=bucket, Key=key, Body=new, **condition)
    else:
        system.pipe_file(path, new)
    return True


def page(system: Any, path: str, deep: bool, token: str | None) -> tuple[dict[str, Entry], str | None]:
    """Some of what lies under a prefix, by relative name, and the token for the rest.

    S3 is asked a page at a time, so that a failure costs one page of a listing that may have thousands.
    """
    prefix = path.rstrip("/") + "/"
    if _is_s3(system):
        bucket, _, prefix = prefix.partition("/")
        options = ({} if deep else {"Delimiter": "/"}) | ({"ContinuationToken": token} if token else {})
        reply = system.call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix, **options, **system.req_kw)
        found = {item["Key"]: Entry.of(item) for item in reply.get("Contents", ())}
        found |= {item["Prefix"][:-1]: FOLDER for item in reply.get("CommonPrefixes", ())}
        token = reply["NextContinuationToken"] if reply.get("IsTruncated") else None
    else:
        system.invalidate_cache(path)
        infos = system.find(path, detail=True).values() if deep else system.ls(path, detail=True)
        found = {i["name"].rstrip("/") if i["type"] == "directory" else i["name"]: Entry.of(i) for i in infos}
    # An object whose name ends in a slash only marks a folder.
    return {name[len(prefix) :]: e for name, e in found.items() if name.startswith(prefix) and name[-1] != "/"}, token


def status(error: BaseException) -> int | None:
    """The HTTP status behind an error, wherever botocore, aiohttp, gcsfs or Azure keeps it."""
    response = getattr(error.__cause__, "response", None)
    if isinstance(response, dict):
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")  # type: ignore[no-any-return]
    found = (getattr(error, name, None) for name in ("status", "status_code", "code"))
    return next((number for number in found if isinstance(number, int)), None)


def may_pass(error: Exception) -> bool:
    if (number := status(error)) is not None:  # S3 reports a stalled upload as a 400, and a raced `swap` as 409 or 412
        return number in (200, 206, 408, 409, 412, 429, 500, 502, 503, 504) or isinstance(error, TimeoutError)
    lasting = PermissionError | FileNotFoundError | ValueError | TypeError | LookupError | NotImplementedError
    return not isinstance(error, lasting) and not _HOPELESS.search(type(error).__name__)
