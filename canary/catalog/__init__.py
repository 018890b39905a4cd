"""What each GPU model and fabric should reach, from published figures."""
