"""The paper's claims beside what a folder of results measured, as one page."""

from causal_rl.report.page import write_report

__all__ = ["write_report"]
