"""The three ways that frames travel: local sockets, ZeroMQ and a serial line."""
