"""Learning by acting: a contextual bandit, and an agent for Gymnasium that plans."""

from gaussure.rl._agent import Agent
from gaussure.rl._bandit import Bandit

__all__ = ["Agent", "Bandit"]
