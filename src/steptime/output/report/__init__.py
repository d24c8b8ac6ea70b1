"""A study's report: one HTML file that needs nothing else, and its figures as files."""

from steptime.output.report.page import write_report

__all__ = ["write_report"]
