"""All the SQL. Functions take an open transaction, so that callers choose what is atomic."""
