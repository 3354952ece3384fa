"""The value of a policy from logged episodes, and bounds where the logs cannot tell it."""
