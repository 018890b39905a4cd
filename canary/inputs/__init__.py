"""Files and dates as people save and type them."""
