"""Taking secrets out of content before it is stored."""

from taintguard.redaction.redactor import Redactor

__all__ = ["Redactor"]
