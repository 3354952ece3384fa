"""The questions that users ask of a model, and their answers."""
