"""What may be signed. Pure: no I/O and no clock."""
