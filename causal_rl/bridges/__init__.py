"""Ways in and out: arrays and Gymnasium."""
