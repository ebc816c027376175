"""How the hidden state starts, moves and stops."""
