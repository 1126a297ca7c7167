"""The part of an error that says what went wrong, without the output and the stack around it."""

import re

TROUBLE = (
    r"(?i)\b(?:\w*error|\w*exception|fatal|fail(?:ed|ure)|invalid|denied|refused|exceeded|expired"
    r"|unauthorized|forbidden|required|missing|unable|cannot|could not|no such|timed out"
    r"|not (?:found|known|allowed|permitted)|too (?:many|long|large))\b"
)

_MAX_READ_CHARS = 20_000
_MAX_CHARS = 1_000
_LONG_CHARS = 240

_TELLING_FIELD = (
    r"""(?i)["'](?:err|errors?|error_?(?:message|description|code|type)|message|msg|detail|reason"""
    r"""|title|type|code|status|status_?code|exit_?code|return_?code|stderr)["']\s*:\s*\[?"""
    r"""(?:"((?:[^"\\]|\\.)*+)"?|'((?:[^'\\]|\\.)*+)'?|(-?\d+))"""
)
# Browsers and databases follow a message with logs and queries, which differ every time.
_TRAILER = (
    r"\s*(?:Call log:|Stack ?trace:|\(Session info|=+ logs|LINE \d+:|DETAIL:|HINT:|CONTEXT:"
    r"|\[SQL:|\(Background on|For more information)"
)
# Stack frames, echoed source, and the mark of clipping.
_NOISE = r"\s+at \S|\s*+(?:\d+ +)?\|(?: |$)|\s*+--> |[\s^~]+$|\[clipped\]$"
_HEADLINE = r"(?i)(?:\S{1,200}: )?(?:fatal |npm )?(?:[\w.]*(?:error|exception)|fatal|panic)\b[:\[]"
_STATUS = r"(?i)\b(?:exit|status|http[ /]\d)|^\W*[45]\d\d\b|\{$"


def message_in(error: str) -> str:
    """What `error` says, on one line."""
    if len(error) > _MAX_READ_CHARS:
        error = f"{error[: _MAX_READ_CHARS // 2]}\n{error[-_MAX_READ_CHARS // 2 :]}"
    error = re.sub(r"\x1b\[[\d;]*[A-Za-z]", "", error)
    lines = [line[:_MAX_CHARS] for line in error.splitlines() if line.strip()]
    lines = _raised(lines) if "Traceback (most recent call last)" in error else _telling(lines)
    text = " ".join(" ".join(lines).split())[:_MAX_CHARS]
    text = re.sub(r"(?<=sh: )(?:line )?\d+: ", "", text)

    if (brace := text.find("{")) >= 0 and (fields := re.findall(_TELLING_FIELD, text)):
        told = [
            f"code {number}" if number else (double or single).replace('\\"', '"')
            for double, single, number in fields
        ]
        text = " ".join([text[:brace].rstrip("[ "), *dict.fromkeys(told)]).strip()
    # A message that is one quotation is no value in a message.
    whole = r"""((?:[\w.]*(?:Error|Exception|error|failed)[:( ]{1,2})?)(["'])(\S+ .*)\2\)?"""
    if (match := re.fullmatch(whole, text)) and match[2] not in match[3]:
        text = text if "KeyError" in match[1] else f"{match[1].rstrip(':( ')}: {match[3]}"
    return re.sub(r"(?i)^(?:error)?:\s*", "", text)


def _raised(lines: list[str]) -> list[str]:
    """The exception after the last frame of a Python traceback, or of the last in a group."""
    lines = [re.sub(r"^ *\| ", "", line) for line in lines if not re.match(r" *\+[-+]", line)]
    frames = [i for i, line in enumerate(lines) if line.startswith('  File "')]
    after = lines[frames[-1] :] if frames else []
    return [line for line in after if not line.startswith((" ", "[clipped]"))][:1] or lines[-1:]


def _telling(lines: list[str]) -> list[str]:
    end = next((i for i, line in enumerate(lines) if i and re.match(_TRAILER, line)), len(lines))
    lines = [line for line in lines[:end] if not re.match(_NOISE, line)] or lines
    # What a program printed before its error is progress, unless it tells of trouble too.
    start = next((i for i, line in enumerate(lines) if re.match(_HEADLINE, line)), None)
    if start is None and sum(map(len, lines)) > _LONG_CHARS:
        start = next((i for i, line in enumerate(lines) if re.search(TROUBLE, line)), None)
    told = [x for x in lines[: start or 0] if re.search(_STATUS, x) or re.search(TROUBLE, x)]
    return [*told, *lines[start:]]
