"""QA reports: the stored record put through the statistics."""
