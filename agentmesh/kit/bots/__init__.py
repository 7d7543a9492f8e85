"""What the bots of several chat platforms share."""
