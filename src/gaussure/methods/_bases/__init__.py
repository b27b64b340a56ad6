"""Finite bases: each turns a kernel into features."""
