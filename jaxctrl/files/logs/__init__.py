"""Records from files: text as people save it, workbooks, and MATLAB's files."""

from .log import Log, read_log, read_logs

__all__ = ["Log", "read_log", "read_logs"]
