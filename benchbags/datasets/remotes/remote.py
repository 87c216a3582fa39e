"""One interface to a directory, an HTTP server, an S3 bucket or a Hugging Face account."""

import base64
import contextlib
import functools
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, TypeVar
from urllib.parse import parse_qsl, quote, unquote

import fsspec
from pydantic import BaseModel, ValidationError

from benchbags.errors import BenchbagsError, require_module

ReturnT = TypeVar("ReturnT")
ModelT = TypeVar("ModelT", bound=BaseModel)

_RETRY_DELAYS = (0, 0.25, 0.5, 1)  # seconds before each attempt
_TIMEOUT_SECONDS = 30
_MAX_JSON_BYTES = 16 * 2**20


class RemoteFileNotFoundError(BenchbagsError):
    """The remote reports that the file does not exist."""


class AccessDeniedError(BenchbagsError):
    """The file is either private or missing. The Hub, and a bucket without list permission, do not say which."""


class Remote:
    """A remote location. `name` is its URL without credentials, and is the only form that messages show."""

    def __init__(self, url: str | Path) -> None:
        scheme, separator, rest = str(url).strip().partition("://")
        self.scheme = scheme.lower() if separator else "file"
        self.is_http = self.scheme in ("http", "https")
        # urlsplit cannot parse this URL: a secret key may contain a slash, which it takes for the end of the host.
        address, _, query = rest.partition("?")
        login = "" if re.match(r"[^/:@]+(:\d+)?/", address) else address.rpartition("@")[0]
        self._user, _, self._password = map(unquote, login.partition(":"))
        self._query = parse_qsl(query)
        location = address.removeprefix(f"{login}@").rstrip("/")
        self.name = f"{self.scheme}://{location}"
        if self.scheme == "file":
            self.name = Path(rest or scheme).expanduser().absolute().as_posix()
        roots = {"s3": location, "hf": f"datasets/{location.removeprefix('datasets/')}"}
        self.root = roots.get(self.scheme, self.name)

    @functools.cached_property
    def filesystem(self) -> Any:
        """The fsspec file system. It is created lazily, so that an unusable remote does not block the others."""
        options: dict[str, Any] = {}
        if self.is_http:
            import aiohttp

            login = base64.b64encode(f"{self._user}:{self._password}".encode()).decode()
            headers = {"Accept-Encoding": "identity"} | ({"Authorization": f"Basic {login}"} if self._user else {})
            timeout = aiohttp.ClientTimeout(sock_connect=_TIMEOUT_SECONDS, sock_read=_TIMEOUT_SECONDS)
            session = {"headers": headers, "timeout": timeout, "trust_env": True}
            options = {"client_kwargs": session, "params": self._query}
        elif self.scheme == "s3":
            require_module("s3fs", "remotes", "An s3:// remote")
            from botocore.session import Session

            anonymous = not self._user and Session().get_credentials() is None
            options = {"key": self._user or None, "secret": self._password or None, "anon": anonymous}
            options["use_listings_cache"] = False
        elif self.scheme == "hf":
            require_module("huggingface_hub", "remotes", "An hf:// remote")
            options = {"token": self._password or self._user or None}
        elif self.scheme != "file":
            raise BenchbagsError(f"A remote is a directory or an http(s)://, s3:// or hf:// URL, not {self.scheme}://.")
        return fsspec.filesystem(self.scheme, skip_instance_cache=True, **options)

    def get_path(self, key: str) -> str:
        return f"{self.root}/{key}"

    @contextlib.contextmanager
    def open_stream(self, key: str, offset: int = 0) -> Iterator[tuple[IO[bytes], int]]:
        """Yield an open file and its position, which is `offset`, or 0 if the server ignores ranges."""
        if self.is_http:
            headers = {"Range": f"bytes={offset}-"} if offset else {}
            # Without a size fsspec would make an extra request for it, although a stream never uses it.
            with self.filesystem.open(self.get_path(key), block_size=0, size=1, headers=headers) as file:
                yield file, offset if file.r.status == 206 else 0
        else:
            with self.filesystem.open(self.get_path(key)) as file:
                yield file, file.seek(offset)

    def read_json(self, key: str, model: type[ModelT]) -> ModelT | None:
        """Read a small JSON file, or return None if it does not exist."""

        def read_bytes() -> bytes:
            text = b""
            with self.open_stream(key) as (file, _):
                while len(text) <= _MAX_JSON_BYTES and (chunk := file.read(2**20)):
                    text += chunk
            return text

        try:
            text = self.call_with_retries(f"read {key}", read_bytes)
            return model.model_validate_json(text)
        except RemoteFileNotFoundError:
            return None
        except ValidationError as error:
            newer = error.errors()[0]["loc"] == ("format_version",)
            cause = "an HTML page" if text.lstrip()[:1] == b"<" else "from a newer benchbags" if newer else "damaged"
            raise BenchbagsError(f"{self.name}/{key} is {cause}, so it cannot be read.") from None

    def call_with_retries(self, action: str, function: Callable[..., ReturnT], *args: Any) -> ReturnT:
        """Retry on any error but denied access or a missing file, since each library has its own transient errors."""
        for delay in _RETRY_DELAYS:
            time.sleep(delay)
            try:
                return function(*args)
            except BenchbagsError:
                raise
            except Exception as error:
                message = f"Cannot {action} at {self.name} ({type(error).__name__}: {self._redact_secrets(error)})."
                status = getattr(error, "status", None)  # aiohttp's HTTP status
                if isinstance(error, PermissionError) or status == 403 or self._is_repository_hidden(error):
                    raise AccessDeniedError(f"{message} It is missing, or needs other credentials.") from None
                if isinstance(error, FileNotFoundError):
                    raise RemoteFileNotFoundError(message) from None
                if status == 401:
                    break
        raise BenchbagsError(message)

    def _is_repository_hidden(self, error: Exception) -> bool:
        if self.scheme != "hf":
            return False
        from huggingface_hub.errors import RepositoryNotFoundError

        return isinstance(error.__cause__, RepositoryNotFoundError)

    def _redact_secrets(self, error: Exception) -> str:
        text = str(error)
        for secret in filter(None, [self._password or self._user, *(value for _, value in self._query)]):
            for encoded in (secret, quote(secret), quote(secret, safe="")):
                text = text.replace(encoded, "***")
        return " ".join(text.split())
