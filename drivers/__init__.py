"""Devices: their profiles, the wire protocol, the worker with its safety layer, and drivers."""
