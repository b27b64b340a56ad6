"""Learning by acting: a contextual bandit, and an agent for Gymnasium that plans."""

from gaussure._rl.agent import Agent

__all__ = ["Agent"]
