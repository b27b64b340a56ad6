"""From typed tables, frames and arrays to the numbers that a model takes."""
