"""Takes a chat's messages in, and delivers the answers."""
