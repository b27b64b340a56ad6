"""What `gaussure.plot` draws, and the numbers behind it."""
