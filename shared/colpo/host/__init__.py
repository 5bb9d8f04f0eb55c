"""This machine: its programs, processes, ports and folders."""
