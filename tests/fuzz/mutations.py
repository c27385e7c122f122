"""Changes to a valid text that keep enough of its structure to get past the first check."""

import re

NUMBERS = [
    *("0", "-0", "1", "-1", "2", "3", "7", "64", "1000", "0.0", "0.5", "-0.5", "1e-9", "1e-320"),
    *("0.000000000001", "9999999", "10000001", "999999999", "1000000000", "2147483648"),
    *("4294967294", "4294967295", "999999999999", "999999999999999", "576460752303423487"),
    *("9223372036854775807", "-9223372036854775808", "18446744073709551616", "-999999999999"),
    *("1e15", "1e99", "1e308", "-1e308", "1e999", "nan", "inf", "-inf", "NaN", "Infinity"),
    *("9" * 400, "9" * 5000, "0" * 5000 + "1", "0x10", "1_000", "1,5", "²", "\u0663", "①"),
    *("1-999999999", "999999999-1", "1-9999999", "9999", "null", "true", '""', "[]", "{}", ""),
]

EDGES = [
    *("0", "0", "1", "2", "-1", "0.000000000001", "0.000001", "1e-300", "0.999999999", "1000"),
    *("9999999", "999999999", "999999999999", "999999999999999", "99999999999999999"),
]
"""Those that many readers accept, and so pass on to what uses them."""

HOSTILE = [
    *("\x1b[2J\x1b]0;owned\x07", "\x9b31m", "\u202eevil\u2066", "a\rb\x08\x7f", "a\nb", "\u2028"),
    *("<script>alert(1)</script>", '"><img src=x onerror=alert(1)>', "[bold red]x[/nothing]"),
    *("{0}{x!r}%s%(a)d%n", "{{7*7}}", "$(touch pwned)`touch pwned`;|&>", "'", '"', "\\"),
    *("=1+1", "+1", "-x", "@SUM(1)", "'; DROP TABLE jobs; --"),
]

WORDS = [
    *HOSTILE,
    *("", " ", "\t", "\0", "\udcff", "\ufeff", "\xa0", "é", "İ", "ß", "\u017f", "日本", "😀"),
    *("\\u0000", "\\ud800", "\\u001b[2J", "\\n", "\\U0001F600", "\\g<9>", "x" * 300, "x" * 70_000),
    *("n[1-999999999]", "n[1-9999]m[1-9999]", "n[]", "n[2-1]", "n[01-2]", "n[1", "[1-2]", "1"),
    *("n" + "9" * 120, "n[" + "0" * 200 + "1]", "n[1-4/2]", "a!a", "a&b", "@group", "*", "."),
    *("all", "ALL", "default", "root", "none", "unlimited", "no_consume", "true", "null"),
    *("0001-01-01T00:00:00", "9999-12-31T23:59:59", "9999-12-31T23:59:59-23:59", "12:00:00"),
    *("999999999-23:59:59", "999999999999w", "999y", "0.000000000001s", "4095P", "1B", "%999999j"),
    *('""', "[]", "{}", "[[]]", '["a", 1]', "{ a = 1 }", '{"a": 1}', "[0, 1e308]"),
]

_RUNS = [*" \t\n\\\"'([{,;:|.-=0a#/*!&", "a.", "1,", "a ", '\\"', "/*", "1:", "\n ", "a=", "\\\n"]
"""Many of one of these are what makes a careless pattern or recursion blow up."""

_TOKEN = re.compile(r"[0-9]+(?:\.[0-9]+)?|[^\W0-9]+|\s+|.", re.DOTALL)
_VALUE = re.compile(r'"[^"\n]*"|\[[^\[\]\n]*\]|(?<=[=|])[^\s|,"]+')


def mutate(text, rng):
    for _ in range(rng.choice((1, 1, 1, 1, 2, 3))):
        text = rng.choice(_MUTATIONS)(text, rng)[:1_000_000]
    return text


def sweep(text):
    """Each number in turn at each of its ends."""
    for found in re.finditer(r"(?<![A-Za-z0-9])[0-9]+(?:\.[0-9]+)?", text):
        for edge in (
            "0",
            "-1",
            "1e-300",
            "0.000000000001",
            "999999999",
            "999999999999999",
            "9" * 17,
        ):
            yield text[: found.start()] + edge + text[found.end() :]


def mutate_bytes(data, rng):
    at = rng.randrange(len(data) + 1)
    return rng.choice((data[:at], data[:at] + rng.randbytes(1) + data[at + 1 :], data + data[:at]))


def _span(pattern, text, rng):
    spans = [match.span() for match in re.finditer(pattern, text[:20_000])]
    return rng.choice(spans or [(0, len(text))])


def _number(text, rng):
    start, end = _span(r"[0-9]+(?:\.[0-9]+)?", text, rng)
    return text[:start] + rng.choice(rng.choice((NUMBERS, EDGES, EDGES))) + text[end:]


def _every_such_number(text, rng):
    """Values that must agree, such as a range's two ends, pass their check only together."""
    start, end = _span(r"[0-9]+", text, rng)
    new = rng.choice(EDGES)
    return re.sub(r"[0-9]+", lambda old: new if old[0] == text[start:end] else old[0], text)


def _every_such_word(text, rng):
    """As a name, and all that refers to it."""
    start, end = _span(r"[A-Za-z]+", text, rng)
    return text.replace(text[start:end] or " ", rng.choice(WORDS)[:300])


def _token(text, rng):
    start, end = _span(_TOKEN, text, rng)
    return text[:start] + rng.choice(WORDS) + text[rng.choice((start, end)) :]


def _value(text, rng):
    start, end = _span(_VALUE, text, rng)
    new = rng.choice(rng.choice((WORDS, NUMBERS)))
    keep_quotes = text[start : start + 1] == '"' and rng.random() < 0.7
    return text[:start] + (f'"{new}"' if keep_quotes else new) + text[end:]


def _borrow(text, rng):
    pattern = rng.choice((_TOKEN, _VALUE, r".+\n"))
    (start, end), (first, last) = _span(pattern, text, rng), _span(pattern, text, rng)
    return text[:start] + text[first:last] + text[rng.choice((start, end)) :]


def _drop(text, rng):
    start, end = _span(rng.choice((_TOKEN, r".+\n", r".+\n")), text, rng)
    return text[:start] + (text[end:] if rng.random() < 0.8 else "")


def _repeat(text, rng):
    start, end = _span(_TOKEN, text, rng)
    run = rng.choice((rng.choice(_RUNS), text[start : end + rng.randrange(4)][:8]))
    return text[:start] + run * rng.choice((40, 400, 3000, 45_000)) + text[start:]


def _nest(text, rng):
    start, end = _span(_VALUE, text, rng)
    before, after = rng.choice((*("()", "[]"), ("{a=", "}"), ('{"a":', "}")))
    depth = rng.choice((1, 90, 190, 900, 20_000))
    return text[:start] + before * depth + text[start:end] + after * depth + text[end:]


_MUTATIONS = (
    *[_number] * 10,
    *[_every_such_number, _token, _value, _repeat] * 2,
    *(_every_such_word, _borrow, _drop, _nest),
)
