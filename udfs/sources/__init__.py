"""Sources: each turns what a user has into the same scanned rows."""
