"""How text gets into a page. Any of it may be an attacker's."""

from datetime import UTC, datetime

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from taintguard.approvers.display import visible


def environment(**constants: str) -> Environment:
    templates = Environment(
        loader=PackageLoader("taintguard.console"),
        autoescape=True,
        finalize=_plain,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.globals |= {"faults": [], "done": None, **constants}
    templates.filters |= {"text": _isolated, "when": _when, "counted": _counted, "number": "{:,}".format}
    return templates


def _plain(value: object) -> str:
    """Every expression ends here, so no template can forget it."""
    return value if isinstance(value, Markup) else visible(str(value))


def _isolated(text: str) -> Markup:
    """Its direction cannot reorder the words around it, nor can its marks be piled over them."""
    return Markup("<bdi>{}</bdi>").format(escape(visible(text)))


def _when(moment: datetime, form: str = "%Y-%m-%d %H:%M:%S") -> Markup:
    moment = moment.astimezone(UTC)
    return Markup('<time datetime="{0}" title="{0}">{1}</time>').format(
        moment.isoformat(timespec="milliseconds"), moment.strftime(form)
    )


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
