"""The audit's tables, kept in step with the record, and the queries on them."""
