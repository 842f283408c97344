"""What never reaches the spool. The player applies the same policy before it matches a call."""
