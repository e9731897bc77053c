"""Side-by-side timings. Run them with scripts/bench."""
