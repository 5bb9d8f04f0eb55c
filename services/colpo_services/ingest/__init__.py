"""The worker that stores results and assembles cases."""
