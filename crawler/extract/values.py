"""The value that a browser gives a form control before anyone touches it."""

import calendar
import math
import re
from datetime import date
from decimal import ROUND_HALF_UP, Decimal

from selectolax.lexbor import LexborNode

_SPACE = " \t\n\f\r"
_NUMBER = re.compile(r"-?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d{1,4})?", re.ASCII)
_YEAR = r"(?!0+-)(?P<year>\d{4,6})"
_MONTH = rf"{_YEAR}-(?P<month>0[1-9]|1[0-2])"
_DATE = rf"{_MONTH}-(?P<day>0[1-9]|[12]\d|3[01])"
_TIME = r"(?P<minute>(?:[01]\d|2[0-3]):[0-5]\d)(?P<second>:[0-5]\d(?:\.\d{1,3})?)?"
MOMENTS = {
    "date": _DATE,
    "month": _MONTH,
    "week": rf"{_YEAR}-W(?P<week>0[1-9]|[1-4]\d|5[0-3])",
    "time": _TIME,
    "datetime-local": rf"(?P<date>{_DATE})[T ]{_TIME}",
}


def value(node: LexborNode, kind: str) -> str:
    """The value of anything but a select."""
    match kind:
        case "textarea":
            return node.text()
        case "checkbox" | "radio" if "value" not in node.attrs:
            return "on"
        case "submit" if node.tag == "input" and "value" not in node.attrs:
            return "Submit"
        case "hidden" | "checkbox" | "radio" | "submit":
            return node.attrs.sget("value")
        case "file":
            return ""
    return _sanitised(node, kind)


def _sanitised(node: LexborNode, kind: str) -> str:
    """The value of a control that is typed in, after HTML's "value sanitization algorithm"."""
    text = node.attrs.sget("value")
    line = text.replace("\r", "").replace("\n", "")
    match kind:
        case "email" if "multiple" in node.attrs:
            return ",".join(address.strip(_SPACE) for address in line.split(","))
        case "email" | "url":
            return line.strip(_SPACE)
        case "number":
            return "" if _number(text) is None else text
        case "range":
            return _range(node)
        case "color":
            return _color(text)
    return _moment(text, kind) if kind in MOMENTS else line


def selected(select: LexborNode) -> list[str]:
    options = _options(select)
    chosen = [(option, enabled) for option, enabled in options if "selected" in option.attrs]
    if "multiple" not in select.attrs:
        size = re.match(r"\s*\+?0*(\d+)", select.attrs.sget("size"), re.ASCII)
        chosen = chosen[-1:]
        if not chosen and (size is None or size[1] in ("0", "1")):
            chosen = [pair for pair in options if pair[1]][:1]
    return [_option_value(option) for option, enabled in chosen if enabled]


def _options(select: LexborNode) -> list[tuple[LexborNode, bool]]:
    """Each option, and whether it is enabled."""
    options = []
    stack: list[tuple[LexborNode, bool]] = [(select, True)]
    while stack:
        node, enabled = stack.pop()
        if node.tag in ("option", "optgroup") and "disabled" in node.attrs:
            enabled = False
        if node.tag == "option":
            options.append((node, enabled))
        elif node is select or node.tag not in ("select", "datalist"):
            stack.extend((child, enabled) for child in reversed([*node.iter()]))
    return options


def _option_value(option: LexborNode) -> str:
    if "value" in option.attrs:
        return option.attrs.sget("value")
    text = "".join(
        node.text_content or ""
        for node in option.traverse(include_text=True)
        if node.is_text_node and node.parent and node.parent.tag != "script"
    )
    return re.sub(f"[{_SPACE}]+", " ", text).strip(" ")


def own_text(element: LexborNode) -> str:
    """The text that decides `dir=auto`: none from elements with a direction of their own."""
    parts = []
    stack = [element]
    while stack:
        node = stack.pop()
        if node.is_text_node:
            parts.append(node.text_content or "")
        elif node is element or (
            node.is_element_node
            and node.tag not in ("bdi", "script", "style", "textarea")
            and node.attrs.sget("dir").lower() not in ("ltr", "rtl", "auto")
        ):
            stack.extend(reversed([*node.iter(include_text=True)]))
    return "".join(parts)


def _number(text: str) -> Decimal | None:
    return Decimal(text) if _NUMBER.fullmatch(text) and math.isfinite(float(text)) else None


def _range(node: LexborNode) -> str:
    def number(name: str, default: Decimal | int) -> Decimal:
        found = _number(node.attrs.sget(name))
        return Decimal(default) if found is None else found

    low = number("min", 0)
    high = max(low, number("max", 100))
    point = min(max(number("value", (low + high) / 2), low), high)
    if node.attrs.sget("step").lower() != "any":
        step = max(number("step", 1), Decimal(0)) or Decimal(1)
        base = number("min", number("value", 0))
        near = base + ((point - base) / step).to_integral_value(ROUND_HALF_UP) * step
        if near < low:
            near += step
        elif near > high:
            near -= step
        point = near if low <= near <= high else point
    return f"{point.normalize():f}"


def _color(text: str) -> str:
    text = text.strip(_SPACE).lower()
    if re.fullmatch("#[0-9a-f]{3,4}", text):
        text = "#" + "".join(digit * 2 for digit in text[1:])
    return text[:7] if re.fullmatch("#(?:[0-9a-f]{2}){3,4}", text) else "#000000"


def _moment(text: str, kind: str) -> str:
    if not (found := re.fullmatch(MOMENTS[kind], text, re.ASCII)):
        return ""
    parts = found.groupdict()
    year = 2000 + int(parts.get("year", 0)) % 400  # the calendar repeats, and `date` ends at 9999
    if "day" in parts and int(parts["day"]) > calendar.monthrange(year, int(parts["month"]))[1]:
        return ""
    if "week" in parts and int(parts["week"]) > date(year, 12, 28).isocalendar().week:
        return ""
    if kind == "datetime-local":
        second = parts["second"] or ""
        second = second.rstrip("0").rstrip(".") if "." in second else second
        return f"{parts['date']}T{parts['minute']}{'' if second == ':00' else second}"
    return text
