"""From files and data frames to checked numbers, and back."""
