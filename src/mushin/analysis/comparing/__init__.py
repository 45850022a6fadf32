"""From scores over seeds to estimates, tests and verdicts."""
