"""The fwdbwd command: parse, call the library, print."""
