"""What "auto" means: candidates, and their comparison."""
