"""When to probe: joins, flaps and the nightly sweep."""
