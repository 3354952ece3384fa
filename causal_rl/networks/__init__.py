"""Torch networks that know nothing of tasks: stacked perceptrons, and an encoder of frames."""
