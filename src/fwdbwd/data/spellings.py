"""How people spell missing values, dates and times. Patterns are for text in capitals, unless they say."""

import re

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n")
MISSING_NUMBER = (*MISSING, "-", "–", "—", ".", "?")
NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)(E[+-]?\d+)?$"

_MONTHS = "JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER"
MONTHS = tuple(name[:3] for name in _MONTHS.split())
MONTH = f"(?:{'|'.join([*_MONTHS.split(), 'SEPT', *MONTHS])})"
_WEEKDAY = r"(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? "
_DAY = r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])"
DIGITS = re.compile(rf"(18|19|20)\d\d(0[1-9]|1[0-2])|{_DAY}(([01]\d|2[0-4])([0-5]\d){{0,2}})?")
DATE = re.compile(
    rf"({_WEEKDAY})?(\d+([-/._])\d+\3\d+|\d\d?[- ][A-Z]{{3,9}}[- ]\d+|[A-Z]{{3,9}} \d\d?, \d{{4}}|{_DAY}"
    rf"|\d{{4}}年\d\d?月\d\d?日|\d\d?\.?[ /]?{MONTH}[ /]?\d\d(\d\d)?|{MONTH} \d\d? \d{{4}})(,?[ T]\d.*)?"
    r"|\d{4}([-/ ]?[QMW]\d\d?|[-/]\d\d|-\d\d-\d\d/\d{4}-\d\d-\d\d)|([A-Z]{3,9}[- ]|Q\d[- ]|\d\d?/)\d{4}"
    rf"|(0\d|1[0-2])-\d{{4}}|{MONTH}-\d\d|\d{{4}}[- ]{MONTH}(-\d\d?(,?[ T]\d.*)?)?",
    re.IGNORECASE,
)
YEAR_FIRST = r"(19|20)\d\d\D?[01]\d(\D?[0-5]\d){0,4}Z?"  # with any marks between the parts
CLOCK_FACE = (
    r"(?:^|[ T])(?P<hour>\d+):(?P<m>\d\d)?:?(?P<s>\d\d(?:\.\d+)?)? ?(?P<half>[AP]M)? ?"
    r"(?P<zone>[A-Z]*) ?(?P<ahead>[+-]\d\d?)?:?(?P<lead>\d\d)?$"
)
# Hours ahead of UTC, for the zones whose clocks change in summer. pandas knows no zone by such a name.
_WINTER = {"GMT": 0, "WET": 0, "CET": 1, "MEZ": 1, "EET": 2, "AEST": 10, "NZST": 12}
_WINTER |= {"EST": -5, "CST": -6, "MST": -7, "PST": -8, "AKST": -9}
_SUMMER = "BST", "WEST", "CEST", "MESZ", "EEST", "AEDT", "NZDT", "EDT", "CDT", "MDT", "PDT", "AKDT"
ZONES = _WINTER | {name: hours + 1 for name, hours in zip(_SUMMER, _WINTER.values(), strict=True)}

RUN_TOGETHER = r"^(\d{4})\D?(\d\d)\D?(\d\d)\D?(\d\d)[^\d:]?(\d\d)?\D?(\d\d)?(Z?)$", r"\1-\2-\3 \4:\5:\6\7"
DAY_AND_FACE = r"^(?P<day>[^:]*)(?P<face>[ T]\d\d?:.*|$)"
# These replacements leave the fields of a day in few enough forms for pandas to try them all.
TIDYING = (
    (rf"^{_WEEKDAY}|/\d{{4}}-\d\d-\d\d$|日", ""),
    (r"^(\d{4})M?(\d\d)(\d\d)?$", r"\1 \2 \3"),
    *((f"Q{quarter + 1}", MONTHS[3 * quarter]) for quarter in range(4)),
    (r"([A-Z]{3})[A-Z]*|(W)|M", r" \1\2 "),
    (r"[-/._, 年月]+", " "),
    (r" W (\d+)$", r" W \1 1"),
    (r"^ | $", ""),
)
_ORDERS = "%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%b %Y"
FORMS = (
    *(order.replace("%Y", year) for order in _ORDERS for year in ("%Y", "%y")),
    *("%Y %m", "%m %Y", "%Y %b", "%b %d", "%G W %V %u", "%Y W %W %w"),
)
RARE_FORMS = "%y %m %d", "%y %b %d", "%Y W %W %w"
