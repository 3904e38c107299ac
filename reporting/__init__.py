"""Turns result folders into a summary."""

from .report import Report, write_report, write_verification

__all__ = ["Report", "write_report", "write_verification"]
