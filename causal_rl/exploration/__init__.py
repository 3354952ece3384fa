"""Learning values that are right from every start: target-then-execute, its baselines, and level replay."""
