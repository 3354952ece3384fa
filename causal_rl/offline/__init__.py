"""Questions answered from logs, with no simulator."""
