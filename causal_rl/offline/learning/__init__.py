"""Models and graphs learned from logs."""
