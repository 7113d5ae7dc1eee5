"""OpenTelemetry spans, in and out."""
