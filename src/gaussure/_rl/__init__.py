"""Learning by acting: a bandit, and an agent that plans."""
