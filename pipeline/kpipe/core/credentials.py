"""Tells which variables, arguments and files look like credentials, and takes those out of text."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath

MASK = "[redacted]"
_SHORTEST_SOUGHT = 6  # a shorter value occurs in other text by chance, so it is masked only where it has its name

# These match a name that has been put into lower case, with an underscore between its words.
_SURELY = re.compile(
    r"secret|passw(or)?d|passphrase|credential|(api|access|private|license|account|storage)_?key|connection_string"
    r"|(token|authorization|_pwd|_pass|_pat|cookie|webhook(_url)?)$"
)
_PERHAPS = re.compile(r"(^|_)(key|auth|dsn|session)$|key$")
_NOT = re.compile(
    r"_(file|path|dir|sock|name|helper|type|store)$"
    r"|(^|_)(pad|eos|bos|unk|sep|cls|mask|stop|start|end|special|image|placeholder|per|next|first|last)_token$"
    r"|(^|_)(forward|backward|single|two|one|multi|first|second|low|high)_pass$"
    r"|^torch_key$"  # torch.compile gives its workers this hash of PyTorch's source
)
_NO_VALUE = re.compile(r"(?i)|true|false|yes|no|none|null|on|off|0|1|\$\{?\w+\}?|\[redacted\]")
_PATH = re.compile(r"[~.]?(/[\w.-]{1,24})+/?")
_OWN_SESSION = re.compile(r"kpipe[0-9a-f]{12}")  # as in `nsys stop --session=…`
# What the best-known services hand out, under whatever name, and the password in a URL.
_BY_FORM = re.compile(
    r"\b(?:hf_[A-Za-z0-9]{20,}|sk-[\w-]{20,}|gh[opsur]_\w{20,}|github_pat_\w{20,}|glpat-[\w-]{20,}|xox[abps]-[\w-]{10,}"
    r"|(?:AKIA|ASIA)[A-Z0-9]{16}\b|AIza[\w-]{35}|nvapi-[\w-]{20,}|wandb_v1_\w{20,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+)"
    r"|(?<=Bearer )[\w.~+/=-]{8,}"
)
_IN_URL = re.compile(r"://[^/\s:@]{0,200}:(?P<value>[^/\s@]{1,500})@")
# NAME=value, --name=value, --name value and "name": "value", as in a shell's command, a URL or JSON.
_NAMED = re.compile(
    r"""(?<![\w.-])(?=(?:--(?P<flag>[\w.-]{1,80})[ \t]+(?!-)|(?P<name>[\w.-]{1,80})(?:=|["']: ?))"""
    r"""(?:"(?P<double>[^"\0]{0,5000})"|'(?P<single>[^'\0]{0,5000})'|(?P<bare>[^\s;&,"'\0]{1,5000})))"""
)

_FOLDERS = {".ssh", ".aws", ".azure", ".gnupg", ".kube", ".docker", ".oci", "gcloud", ".secrets", ".password-store"}
_FILES = re.compile(
    r"\.env(\.(?!example$|sample$|template$).+)?|.+\.env|\.envrc|[._]netrc|\.git-credentials|\.pypirc|\.npmrc|\.pgpass"
    r"|\.s3cfg|\.boto|\.(bash|zsh|python)_history|\.vault-token|\.modal\.toml|kaggle\.json|rclone\.conf|kubeconfig"
    r"|id_(rsa|dsa|ecdsa|ed25519)(_sk)?|.+\.(pem|key|p12|pfx|ppk|jks|keytab)|stored_tokens"
    r"|(.*[._-])?(secrets?|credentials?|token|api[_-]?keys?|service[_-]account.*)(\.(json|ya?ml|toml|ini|txt|cfg))?",
    re.IGNORECASE,
)
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY( BLOCK)?-----(\s|\\n)+[A-Za-z0-9+/]")


def _is_credential(name: str, value: str) -> bool:
    """Judge by the name. Where that is a common word, as in --sort-key, the value must look random too."""
    words = re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)).lower().strip("_")
    if _NOT.search(words) or any(each.fullmatch(value) for each in (_NO_VALUE, _OWN_SESSION, _PATH)):
        return False
    looks_random = len(value) >= 20 or (len(value) >= 8 and bool(re.search(r"\d", value)))
    return bool(_SURELY.search(words) or (looks_random and _PERHAPS.search(words)))


def _spans(text: str) -> list[tuple[int, int]]:
    """Return where a text has credentials."""
    spans = [each.span() for each in _BY_FORM.finditer(text)] + [each.span("value") for each in _IN_URL.finditer(text)]
    for each in _NAMED.finditer(text):
        group = next(group for group in ("double", "single", "bare") if each[group] is not None)
        if _is_credential(each["flag"] or each["name"], each[group]):
            spans.append(each.span(group))
    return sorted(span for span in spans if text[slice(*span)] != MASK)


def in_text(text: str) -> set[str]:
    """Return the credentials in a text, such as a shell's command."""
    return {text[start:end] for start, end in _spans(text)}


def in_environment(variables: Mapping[str, str]) -> set[str]:
    """Return the credentials among environment variables."""
    by_name = {value for name, value in variables.items() if _is_credential(name, value)}
    return by_name.union(*map(in_text, variables.values()))


def in_command(words: Sequence[str]) -> set[str]:
    """Return the credentials in a command line."""
    found = set().union(*map(in_text, words))
    for previous, word in zip(["", *words], words, strict=False):
        name, _, value = word.partition("=")
        is_script = re.fullmatch(r"-\w*c", previous)  # there a value ends at the next space
        if not is_script and re.fullmatch(r"[\w.+-]+", name) and _is_credential(name, value):
            found.add(value)
        if re.fullmatch(r"-[\w.-]+", previous) and not word.startswith("--") and _is_credential(previous, word):
            found.add(word)
    return found


def sought(values: Iterable[str]) -> list[str]:
    """Return those of the values that can be searched for in any text, the longest first."""
    return sorted((value for value in values if len(value) >= _SHORTEST_SOUGHT), key=len, reverse=True)


def masked(text: str, values: Iterable[str] = ()) -> str:
    """Return a text without these values, and without anything else that looks like a credential."""
    values = set(values)
    if text in values:
        return MASK
    for value in sought(values):
        text = text.replace(value, MASK)
    pieces, done = [], 0
    for start, end in _spans(text):
        if start >= done:
            pieces += [text[done:start], MASK]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def masked_command(words: Sequence[str], values: Iterable[str] = ()) -> list[str]:
    """Return a command line without its credentials, and without these values."""
    values = in_command(words).union(values)
    return [masked(word, values) for word in words]


def holder_of(path: PurePath, head: bytes) -> PurePath | None:
    """Return the file or the folder around it that looks like a store of credentials, given the file's first bytes."""
    for folder in reversed(path.parents):
        if folder.name in _FOLDERS:
            return folder
    return path if _FILES.fullmatch(path.name) or _PRIVATE_KEY.search(head) else None
