"""Speed beside the fastest peers. Run it with `make bench`, while nothing else runs."""
