"""Which model to ask, where, and with which key."""

import contextlib
import importlib
import os
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

from reflexarc.control.model.talk import DeclinedError, Endpoint, EndpointError
from reflexarc.drivers.errors import UsageError
from reflexarc.drivers.extras import require_extra

_PREFIXES = ("anthropic", "openai", "responses")
_NO_KEY = "none"  # the SDKs insist on a key, and a local server wants none
_SHORTEST_SECRET = 8
_TROUBLES = {
    401: "refused the key",
    403: "refused the key",
    404: "has no such model, or is not the API's base URL",
    429: "is limiting the rate of requests",
}


@dataclass(frozen=True)
class Model:
    """A language model, and how to reach it.

    A `name` that begins with `claude` is asked through the `anthropic` SDK, and any other through `openai`;
    `anthropic:NAME` or `openai:NAME` decides it. OpenAI itself is asked through its Responses API, and other servers
    through Chat Completions, unless the name is `responses:NAME`.
    `api_key_env` names the variable that holds the key: a `base_url` is sent no key without it. Without `tools`,
    programs come as fenced code. `timeout` is for each try, in seconds.
    """

    name: str
    _: KW_ONLY
    base_url: str | None = None
    api_key_env: str | None = None
    tools: bool = True
    pictures: bool = True
    context_tokens: int = 60_000
    reply_tokens: int = 8192
    timeout: float = 600.0
    retries: int = 2

    def __post_init__(self) -> None:
        if not self.bare_name.strip():
            raise UsageError("name a model, as its endpoint knows it")
        if self.base_url is not None and not _is_web_address(self.base_url):
            raise UsageError("the base URL must be an address such as http://127.0.0.1:11434/v1")
        if not (self.context_tokens > 0 and self.reply_tokens > 0 and 0 < self.timeout < 1e6 and self.retries >= 0):
            raise UsageError("a model's numbers of tokens and its timeout must be above 0, and its retries 0 or more")

    @property
    def api(self) -> str:
        if (prefix := self.name.partition(":")[0].casefold()) in ("anthropic", "responses"):
            return prefix
        if prefix.startswith("claude"):
            return "anthropic"
        url = self.base_url or os.environ.get("OPENAI_BASE_URL")
        is_elsewhere = url and not (_is_web_address(url) and f"{urlsplit(url).hostname}".endswith(".openai.com"))
        return "chat" if is_elsewhere else "responses"

    @property
    def bare_name(self) -> str:
        prefix, _, rest = self.name.partition(":")
        return rest if prefix.casefold() in _PREFIXES else self.name

    def require_packages(self) -> None:
        require_extra("agent", "anthropic" if self.api == "anthropic" else "openai", "PIL")


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def open_endpoint(model: Model) -> Endpoint:
    model.require_packages()
    endpoint: Endpoint = importlib.import_module(f"{__package__}.{model.api}_endpoint").SdkEndpoint(model)
    return endpoint


def client_options(model: Model, sdk: ModuleType) -> dict[str, Any]:
    """Retrying is the SDK's own. The key for its maker's service is not handed to some other server unasked."""
    key = _NO_KEY if model.base_url else None
    if model.api_key_env is not None and not (key := os.environ.get(model.api_key_env, "").strip()):
        raise UsageError("the variable that was named for the key is not set; give its name, not the key itself")
    timeout = sdk.Timeout(model.timeout, connect=min(model.timeout, sdk.DEFAULT_TIMEOUT.connect))
    return {"api_key": key, "base_url": model.base_url, "timeout": timeout, "max_retries": model.retries}


def hidden_variables(model: Model | None) -> list[str]:
    """The environment variables that no process of the run may have."""
    own = model and model.api_key_env
    return [name for name in os.environ if name.startswith(("ANTHROPIC_", "OPENAI_")) or name == own]


def address_of(url: object) -> str:
    """Without the password or the query that it may have."""
    parts = urlsplit(str(url))
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"


def without_keys(text: str, endpoint: Endpoint) -> str:
    """Servers quote the key in their complaints. Half a surrogate pair, which cannot be stored, goes too."""
    for key in endpoint.keys:
        if len(key.strip()) >= _SHORTEST_SECRET:
            text = text.replace(key.strip(), "[key]")
    return text.encode(errors="replace").decode()


@contextlib.contextmanager
def explained_failures(endpoint: Endpoint, model: Model, sdk: ModuleType) -> Iterator[None]:
    """The two SDKs name their exceptions alike."""

    def failure(what: str, why: object, status: int | None = None) -> EndpointError:
        return EndpointError(f"{endpoint.address} {what}: {without_keys(str(why), endpoint)[:500]}", status)

    try:
        yield
    except DeclinedError as error:
        raise failure("declined to go on", error.args[0] or "it gave no reason") from None
    except sdk.APITimeoutError:
        raise failure("is too slow", f"no reply came within {model.timeout:g} s") from None
    except sdk.APIConnectionError as error:
        cause = error.__cause__ or error
        is_quoting_key = "header" in str(cause).casefold()  # escaped, and so past recognising
        raise failure("cannot be reached", "the key is not plain text" if is_quoting_key else cause) from None
    except sdk.APIStatusError as error:
        what = _TROUBLES.get(error.status_code, "refused the request" if error.status_code < 500 else "has failed")
        if error.status_code == 401 and endpoint.keys == [_NO_KEY]:
            what = "wants a key: name the variable that holds it with --api-key-env"
        raise failure(f"{what} ({error.status_code})", _complaint(error.body) or error, error.status_code) from None
    except Exception as error:  # the SDKs do not check what a server sends, so anything may follow from it
        raise failure("gave no usable reply", f"{type(error).__name__}: {error}") from None


def _complaint(body: object) -> object:
    return _complaint(body.get("error") or body.get("message")) if isinstance(body, dict) else body
