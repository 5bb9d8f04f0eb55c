"""The service that closes overdue cases and raises quality alarms."""
