"""Servos that share a serial bus: Feetech STS, Dynamixel X, and the SO-101 arm."""
