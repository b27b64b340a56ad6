"""Learning by acting: a contextual bandit, and an agent for Gymnasium that plans."""

from gaussure._rl.agent import Agent
from gaussure._rl.bandit import Bandit

__all__ = ["Agent", "Bandit"]
