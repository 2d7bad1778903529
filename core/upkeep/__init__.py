"""What keeps a store going: its status, pruning, new dumps and the public layers."""
