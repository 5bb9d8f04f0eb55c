"""The worker that triages cases and publishes the events."""
