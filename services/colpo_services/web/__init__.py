"""The QA pages and API."""
