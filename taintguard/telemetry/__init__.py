"""OpenTelemetry spans, metrics and baggage, through the API alone."""

from taintguard.telemetry.spans import Span, Telemetry

__all__ = ["Span", "Telemetry"]
