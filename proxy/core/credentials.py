"""Find credentials and card numbers in plain text.

Every pattern either consumes what it scans or has a bounded reach, so the time is linear.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

Span = tuple[int, int]

_MAX_HINT_LENGTH = 16  # a hint may end this far into its secret

# Vendors' API keys: the prefixes, each of a fixed width, and the pattern of what follows.
_VENDOR_KEYS = {
    "sk-": r"(?:ant|proj|svcacct|admin|or|lf|live|test)-[\w-]{6,}"
    r"|(?=[\w-]{0,64}[A-Z0-9])[\w-]{12,}|[a-z]{20,}",
    "sk_ rk_": r"(?:live|test)_\w{8,}",
    "whsec_": r"[\w+/=]{12,}",
    "gh[pousr]_": r"\w{16,}",
    "github_": r"pat_\w{16,}",
    r"glpat- gl[rd]t- ya29\.": r"[\w.-]{16,}",
    "xox[a-z][-.]": r"[\w.-]{10,}",
    "xapp-": r"\d[\w-]{10,}",
    "AKIA ASIA": r"[A-Z0-9]{16}\b",
    "AIza": r"[\w-]{30,}",
    "GOCSPX-": r"[\w-]{16,}",
    "hf_ npm_ gsk_ r8_ ntn_ shpat_ shpss_ sbp_": "[A-Za-z0-9]{28,}",
    "lin_": "api_[A-Za-z0-9]{28,}",
    "dop_": "v1_[A-Za-z0-9]{28,}",
    "xai- pplx- nvapi- tvly- pypi-": r"(?=[\w-]{0,64}[A-Z])[\w-]{28,}",
    "lsv2_": r"\w{28,}",
    r"hvs\.": r"[\w-]{20,}",
    r"SG\.": r"[\w-]{16,64}\.[\w-]{16,}",
}


def _separator_hint(prefixes: list[str]) -> re.Pattern[str]:
    """Finds a prefix by the separator that ends it, which is far faster than trying each one."""
    by_width: dict[int, list[str]] = {}
    for prefix in prefixes:
        ending = re.findall(r"\[.*?\]|\\?.", prefix)[-6:]  # each width costs a lookbehind
        by_width.setdefault(len(ending), []).append("".join(ending))
    lookbehinds = "|".join(f"(?<={'|'.join(same)})" for same in by_width.values())
    return re.compile(f"[-_.](?:{lookbehinds})")


_PREFIXES = " ".join(_VENDOR_KEYS).split()
_VENDOR_HINT = _separator_hint([prefix for prefix in _PREFIXES if not prefix.isalnum()])
_BARE_PREFIX_HINT = re.compile("|".join(filter(str.isalnum, _PREFIXES)))
_VENDOR_KEY = re.compile(
    "(?<![A-Za-z0-9])(?:{})".format(
        "|".join(f"{one}(?:{rest})" for row, rest in _VENDOR_KEYS.items() for one in row.split())
    ),
    re.ASCII,
)
_JWT = re.compile(r"eyJ[\w-]{8,}+(?P<parts>(?:\.[\w-]*+){2,4})?", re.ASCII)
_PRIVATE_KEY = re.compile(
    r"-----BEGIN[A-Z0-9 ]{0,30} PRIVATE KEY(?: BLOCK)?-----.*?(?:-----END[A-Z0-9 ]{0,50}-----|\Z)",
    re.DOTALL,
)
# A URL that was normalised as a file's path has only one slash left.
_AUTHORITY = re.compile(r""":/(?:/|(?=[\w.%-]{1,64}:))([^\s/"<>]++)""")
_HOST_THEN_QUERY = re.compile(r"[\w.-]++(?::\d++)?[?#]")
_WEBHOOK = re.compile(r"(?:hooks\.slack\.com/[a-z]+|discord\.com/api/webhooks)/([\w/-]{16,})")
_SCHEME = re.compile(r"(?:bearer|basic)[ \t+]{1,8}([\w.~+/|:-]{6,}+=*+)", re.ASCII)
_PLAIN_WORDS = re.compile(r"[A-Z]?[a-z]{1,15}(?:[-/][a-z]{1,15}){0,2}[.:]?")
_CURL_USER = re.compile(r""" (?:-u ?|--user[ =])["']?[^\s:"']{0,128}:(?!\d+\b|//)([^\s"'\\]++)""")
_PASSWORD_OPTION = re.compile(
    r"""\b(?: (?<![\w/][ ])(?<!/)(?:mysql\w{0,8}|mariadb)\b[^\n|;&]{0,200}?[ ]-p
    | (?:mysql\w{0,8}|mariadb)\b(?>[^\n|;&]{0,100}?[ ](?:-u|--user))[^\n|;&]{0,200}?[ ]-p
    | sshpass[ ]-p[ ]? | (?:docker|podman|registry|az)[ ]login\b[^\n|;&]{0,200}?[ ]-p[ ]?
    | (?:redis|valkey)-cli\b[^\n|;&]{0,200}?[ ]-a[ ]
    )(?!["']?\$)(?:"([^"\n]++)|'([^'\n]++)|([^\s"'\\]++))""",
    re.VERBOSE,
)
# Where a name alone says too little, as in `ISSUE_KEY=APP-1234` or "password reset".
_DIGIT_AND_LETTER = r"""["']?(?=[^\s"']{0,64}\d)(?=[^\s"']{0,64}[A-Za-z])"""
_LOOKS_RANDOM = re.compile(_DIGIT_AND_LETTER + r"""[^\s"'\\]{8}""")
_KEY_VARIABLE = re.compile(
    r"[A-Z]_KEY ?[=:] ?"
    + _DIGIT_AND_LETTER
    + r"(?=[\w+/-]{0,32}?[A-Za-z0-9]{10})([\w+/=-]++)(?![.(])"
)
_KEY_LINE = re.compile(r"[A-Za-z0-9+/]{40}")
_QUERY = re.compile(
    r"""[?&](?:key|sig|signature|x-(?:amz|goog)-(?:signature|credential)|code(?==[^&\s]{16}))"""
    r"""=([^\s&#"'<>\\]++)"""
)

_SECRET_WORD = (
    r"(?:pass(?:word|wd|phrase|code)s?|pass|pwd|secrets?|secret[_-]?key[_-]?base|token"
    r"|(?:access|api|auth|refresh)[_-]?tokens|credentials?|authorization|auth|cookies?|cvv|cvc"
    r"|(?:api|access|secret|private|signing|encryption|master|account|subscription|license|mayday"
    r"|auth|app|admin|client|service)[ _-]?keys?)"
    r"(?:[_-]?(?:value|hash|string|confirmation|\d))?"
)
_NAME_HINTS = ("pass", "pwd", "secret", "token", "key", "auth", "credential", "cookie", "cv")
_MAX_QUALIFIER = len("subscription_")
_SECRET_NAME = re.compile(_SECRET_WORD + r"\Z")
# Cursors and the tokenizer's tokens, and words that merely end in "pass".
_PUBLIC_NAME = re.compile(
    r"(?:page|next|continuation|pagination|sync|cursor|idempotency|request|max|per|eos|bos|pad"
    r"|stop|first|unexpected)[ _-]?token\Z|(?:by|com|sur|over|under|tres)pass\Z"
)
_NAMED = re.compile(
    _SECRET_WORD + r"""(?:["']?\]?[ \t]{0,8}(?P<sign>=>|:=|=(?!=)|:(?!:))[ \t]{0,32}"""
    r"""|(?P<spoken>[ ](?:for[ ]\S{1,64}[ ])?(?:is|was|to|provided):?[ ])"""
    r"""|(?P<tag>>)|(?P<flag>[ ]{1,8}))"""
)
_FLAG = re.compile(r"(?:^|[\s\"'])--?[\w-]*\Z")
_VALUE = re.compile(
    r"""\"((?:[^"\\\n]|\\.)*+) | '((?:[^'\\\n]|\\.)*+)
    | \[(\s*+["'][^\]]*+)
    | (?:(?:bearer|basic|token|digest|apikey)[ ])?
      ((?:[^\s"'`;&,\\<)}\]] | [&,<)}\]](?![\s"'&/,)}\]]|[\w.-]{1,40}=|\Z) | \\(?![nrt"'\\]))++)""",
    re.VERBOSE,
)
_REST_OF_LINE = re.compile(r"""((?:[^\r\n"'\\]|\\(?![nr"']))++)""")
_ELEMENT = re.compile(r"([^<\n]*+)(?=</|\Z)|[^<\n]*+")
# Placeholders are not secrets. A reviewer has to see a command substitution.
_PLACEHOLDER = re.compile(
    r"""["']?(?:(?:[Bb]earer|Basic)[ ])?(?:\[redacted\]|\$[({]|\$[A-Z_]{2,64}\b|\{\{|\{\s*["'}])
    | \{(?:\s|\Z) | os\.environ | process\.env | [A-Za-z_.]{1,64}\((?:[)"']|[a-z_]{1,32}[,)])
    | (?<==[ ])[A-Za-z_.]{1,64}\([a-z_.]{1,64}[,)(\[]
    | (?i:true|false|null|none|nil|undefined|str|string|required|missing|invalid|incorrect|expired)
      (?![^\s,;:.)}\]\\])""",
    re.VERBOSE,
)
_WORD = re.compile(r"""[A-Z]?[a-z]{1,15}[.,:;!?)]?(?![^\s"'\\])""")
_PASSWORD_PROSE = re.compile(
    r"(?:not|no|too|an?|the|in|on|at|be|being|now|still|also|wrong|correct|valid|empty|weak|set"
    r"|reset|changed|stored|sent|needed|log|sign|continue|access|my|your)(?![^\s,;.?])"
)

_CARD_HINT = re.compile(r"[2-6][0-9]{3}[ \xa0-]?[0-9]{4}")
_CARD = re.compile(
    r"(?<![A-Za-z0-9])(?<![0-9]\.)(?=([2-6][0-9]{12,18}"
    r"|[2-6][0-9]{3}(?:[ \xa0-][0-9]{6}[ \xa0-][0-9]{4,5}"
    r"|(?:[ \xa0-][0-9]{4}){2}[ \xa0-][0-9]{1,4})"
    r")(?![A-Za-z0-9])([ \xa0-][0-9]{3}(?![0-9]))?)"
)
# Issuers' prefixes with their lengths. Luhn alone would take one long id or timestamp in ten.
_CARD_ISSUERS = re.compile(
    r"4(?:\d{12}|\d{15}|\d{18})|(?:5\d|2[2-7])\d{14}|3[47]\d{13}|3[0689]\d{12}(?:\d\d)?"
    r"|(?:35|6\d)\d{14}(?:\d{3})?"
)
_LUHN_DOUBLED = str.maketrans("0123456789", "0246813579")


def find_secrets(text: str, before: int) -> list[Span]:
    """Every secret that starts before that offset, and maybe more. Unordered, and may overlap.

    Each pattern runs only if a cheap hint, which precedes or starts its secrets, is present.
    """
    lower = text.replace("İ", "I").lower()  # the one letter whose lower case is longer
    head, low_head = text[: before + _MAX_HINT_LENGTH], lower[: before + _MAX_HINT_LENGTH]
    spans: list[Span] = []
    if _VENDOR_HINT.search(head) or _BARE_PREFIX_HINT.search(head):
        spans += [match.span() for match in _VENDOR_KEY.finditer(text)]
    if "eyJ" in head:
        spans += [m.span() for m in _JWT.finditer(text) if m["parts"] or _is_truncated(m)]
    if "-BEGIN" in head:
        spans += [match.span() for match in _PRIVATE_KEY.finditer(text) if _contains_key(match[0])]
    if "_KEY" in head:
        spans += [match.span(1) for match in _KEY_VARIABLE.finditer(text)]
    if " -p" in head or " -a " in head:
        spans += [match.span(match.lastindex or 0) for match in _PASSWORD_OPTION.finditer(text)]
    if ":/" in head:
        spans += _userinfo(text)
    if "hooks" in low_head:
        spans += [match.span(1) for match in _WEBHOOK.finditer(lower)]
    if "=" in head and ("?" in head or "&" in head):
        spans += [match.span(1) for match in _QUERY.finditer(lower)]
    if "-u" in head:
        spans += [match.span(1) for match in _CURL_USER.finditer(text)]
    if "bearer" in low_head or "basic" in low_head:
        spans += _after_scheme(text, lower)
    if hints := [low_head.find(hint) for hint in _NAME_HINTS if hint in low_head]:
        spans += _named_values(text, lower, max(0, min(hints) - _MAX_QUALIFIER))
    if _CARD_HINT.search(head):
        spans += _cards(text)
    return spans


def is_secret_name(name: str) -> bool:
    """Whether a field of this name holds a credential: `api_key` does, `max_tokens` doesn't."""
    return _is_secret_ending(name[-48:].lower())


def is_card_number(digits: str) -> bool:
    if not _CARD_ISSUERS.fullmatch(digits):
        return False
    return sum(map(int, digits[::-2] + digits[-2::-2].translate(_LUHN_DOUBLED))) % 10 == 0


@lru_cache(maxsize=2048)
def _is_secret_ending(ending: str) -> bool:
    return bool(_SECRET_NAME.search(ending)) and not _PUBLIC_NAME.search(ending)


def _is_truncated(match: re.Match[str]) -> bool:
    """The text was cut inside something long, before the part that would tell what it is."""
    return match.end() >= len(match.string) - 2 and match.end() - match.start() > 100


def _contains_key(block: str) -> bool:
    """Code that only quotes the header has none, and a reviewer has to see what follows it."""
    is_quoted = block.split("-----", 2)[2].startswith(('"', "'"))
    return not is_quoted or _KEY_LINE.search(block) is not None


def _after_scheme(text: str, lower: str) -> Iterator[Span]:
    """Not "basic economy", nor "the bearer token"."""
    for match in _SCHEME.finditer(lower):
        if not _PLAIN_WORDS.fullmatch(text, *match.span(1)):
            yield match.span(1)


def _userinfo(text: str) -> Iterator[Span]:
    for match in _AUTHORITY.finditer(text):
        start, end = match.span(1)
        if _HOST_THEN_QUERY.match(text, start):
            continue
        if (at := text.rfind("@", start, end)) > start:
            yield start, at
        elif _is_truncated(match):
            yield start, end


def _named_values(text: str, lower: str, start: int) -> Iterator[Span]:
    covered = 0
    for name in _NAMED.finditer(lower, start):
        if name.start() < covered or not _introduces_secret(name, text, lower):
            continue
        pattern = _VALUE
        if name["tag"]:
            pattern = _ELEMENT
        elif name[0].startswith("cookie") and name["sign"] == ":":
            pattern = _VALUE if lower.startswith(('"', "'"), name.end()) else _REST_OF_LINE
        if value := pattern.match(lower, name.end()):
            covered = value.end()
            if value.lastindex and value[value.lastindex]:
                yield value.span(value.lastindex)


def _introduces_secret(name: re.Match[str], text: str, lower: str) -> bool:
    before, word, at = lower[max(0, name.start() - 32) : name.start()], name[0], name.end()
    if name["flag"]:
        is_sql = text.startswith("PASSWORD '", name.start())
        looks_secret = word.startswith(("password", "access_key")) and _LOOKS_RANDOM.match(text, at)
        return bool(_FLAG.search(before) or is_sql or looks_secret) and not (
            lower.startswith("-", at) or _PLACEHOLDER.match(text, at)
        )
    if _PLACEHOLDER.match(text, at) or _PUBLIC_NAME.search(before + word.rstrip("\"']=:> \t")):
        return False
    if word.startswith("pass: ") and not before.endswith(("_", "-")):
        return False  # a test's verdict
    if word.startswith("pwd") and lower.startswith(("/", '"/'), at):
        return False
    if name["tag"]:
        return "<" in before and "/" not in before.rpartition("<")[2]
    is_password = word.startswith(("passw", "passp", "passc", "pwd"))
    if name["spoken"]:
        return not (_PASSWORD_PROSE.match(lower, at) if is_password else _WORD.match(text, at))
    # "Invalid token: please sign in" is a sentence, `token=please` is not.
    in_sentence = name["sign"] == ":" and not is_password and word.endswith(" ")
    has_scheme = lower.startswith(("bearer ", "basic ", "token ", "digest "), at)
    return has_scheme or not (in_sentence and _WORD.match(text, at))


def _cards(text: str) -> Iterator[Span]:
    for match in _CARD.finditer(text):
        number, more = match[1], match[2] or ""
        if more and is_card_number(_digits(number + more)):
            yield match.start(), match.start() + len(number + more)
        elif is_card_number(_digits(number)):
            yield match.span(1)


def _digits(number: str) -> str:
    return "".join(number.replace("-", " ").split())
