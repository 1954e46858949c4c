"""Parse the units of time and frequency that headers and attributes state."""

import re
import unicodedata

_SECONDS_PER_UNIT = {
    spelling: seconds
    for seconds, spellings in {
        1e-12: "ps psec picosecond picoseconds",
        1e-9: "ns nsec nanos nanosecond nanoseconds",
        1e-6: "us μs usec μsec micros microsecond microseconds",
        1e-3: "ms msec msecs millis millisec millisecs millisecond milliseconds",
        1.0: "s sec secs second seconds",
        60.0: "min mins minute minutes",
        1e3: "ks",
        3600.0: "h hr hrs hour hours",
        86400.0: "d day days mjd jd bjd hjd",
        604800.0: "wk week weeks",
        31557600.0: "yr year years",
    }.items()
    for spelling in spellings.split()
}
TIME_UNIT_NAMES = _SECONDS_PER_UNIT.keys()

# Only m and M need their case: "mhz" and "MHZ" are ambiguous, and so are no valid unit.
_HERTZ_PER_UNIT = {"mHz": 1e-3, "MHz": 1e6, "Mhz": 1e6} | {
    spelling: hertz
    for hertz, spellings in {
        1e-9: "nhz nanohertz",
        1e-6: "uhz μhz microhz microhertz",
        1e-3: "millihz millihertz",
        1.0: "hz hertz cps",
        1e3: "khz kilohertz",
        1e6: "megahertz",
        1e9: "ghz gigahertz",
        1e12: "thz terahertz",
        1 / 60: "rpm cpm",
        1 / 3600: "cph",
        1 / 86400: "cpd",
    }.items()
    for spelling in spellings.split()
}
_FACTOR_PATTERN = re.compile(
    r"[x×*]?\s*(?:(?P<mantissa>\d*\.?\d+(?:e[-+]?\d+)?)(?![\d.]|\s*(?:\^|\*\*)))?"
    r"(?:\s*[x×*·]?\s*10\s*(?:\^|\*\*)\s*[({]?(?P<exponent>[-+]?\d+)[)}]?)?"
    r"(?:\s*/\s*(?P<divisor>[1-9]\d*))?[\s*·×]*",
    re.IGNORECASE,
)
_TRAILING_FACTOR_PATTERN = re.compile(r"(?i)(?:\sx|[×*])\s*(?:1e[-+]?\d|10)")
_RECIPROCAL_PATTERN = re.compile(r"(?i)(?:c|cycles?)?\s*(?:/|per )\s*(\w+)|(?:cycles? )?(\w+)\^?-1")


def split_words(text: str | None) -> list[str]:
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", text or "")
    return re.findall(r"[^\W_]+", spaced.casefold())


def normalize_unit(text: str | None) -> str:
    """Write superscripts with ``^``, and drop LaTeX markup.

    >>> normalize_unit("10⁻³ µs"), normalize_unit(r"$\\mathrm{V}/\\sqrt{Hz}$")
    ('10^-3 μs', '{V}/sqrt{Hz}')
    """
    text = re.sub("[⁺⁻⁰¹²³⁴-⁹½ᐟ]+", r"^\g<0>", text or "")
    text = re.sub(r"\\(?:mathrm|rm|text|,)|[\\$]", "", text.replace("\\mu", "μ"))
    return unicodedata.normalize("NFKC", text).translate(str.maketrans("−⁄ᐟ", "-//")).strip()


def split_factor(unit: str) -> tuple[float, str]:
    """Split a normalized unit into its leading factor and the rest.

    >>> [split_factor(unit) for unit in ("1e-3 s", "2 x 10^3 Hz", "1/256 s", "1/Hz")]
    [(0.001, 's'), (2000.0, 'Hz'), (0.00390625, 's'), (1.0, '/Hz')]
    """
    match = _FACTOR_PATTERN.match(unit)
    if not match or not (match["mantissa"] or match["exponent"]):
        return 1.0, unit
    factor = float(match["mantissa"] or 1) * float(f"1e{match['exponent'] or 0}")
    return factor / int(match["divisor"] or 1), unit[match.end() :]


def has_ambiguous_factor(unit: str | None, label: str = "") -> bool:
    """Whether a factor trails, as in ``time x 1000``, where it may also mean a divisor."""
    _, unit = split_factor(normalize_unit(unit))
    return bool(_TRAILING_FACTOR_PATTERN.search(f"{normalize_unit(label)} {unit}"))


def parse_time_unit(unit: str | None, label: str = "") -> float | None:
    """Return the seconds per time unit, given alone or within a label such as time_ms.

    >>> parse_time_unit("1e-3 s"), parse_time_unit(None, "t / 10 min")
    (0.001, 600.0)
    """
    if not (unit or label):
        return None
    factor, unit = split_factor(normalize_unit(unit or _get_label_suffix(label)))
    label_words = split_words(label)
    if len(label_words) == 1 and len(label_words[0]) == 1:
        label_words = []  # a lone h or d names a quantity
    words = split_words(unit.partition(" since ")[0]) + label_words
    return next((factor * _SECONDS_PER_UNIT[w] for w in words if w in _SECONDS_PER_UNIT), None)


def parse_frequency_unit(unit: str | None, label: str = "") -> float | None:
    """Return the hertz per frequency unit, given alone or within a label such as f_kHz.

    >>> parse_frequency_unit("GHz"), parse_frequency_unit("1/ms"), parse_frequency_unit("mhz")
    (1000000000.0, 1000.0, None)
    """
    if not (unit or label):
        return None
    factor, unit = split_factor(normalize_unit(unit or _get_label_suffix(label)))
    match = _RECIPROCAL_PATTERN.fullmatch(unit)
    if match and (seconds := _SECONDS_PER_UNIT.get((match[1] or match[2]).casefold())):
        return factor / seconds
    for word in re.findall(r"[^\W_]+", f"{unit} {normalize_unit(label)}"):
        if hertz := _HERTZ_PER_UNIT.get(word) or _HERTZ_PER_UNIT.get(word.lower()):
            return factor * hertz
    return None


def _get_label_suffix(label: str) -> str:
    """Return the unit of a label such as ``t / ms`` or ``time in 10 s``."""
    return "".join(re.split(r"/|\sin\s", label, maxsplit=1)[1:])
