"""An agent connector and a webhook channel, to copy from."""
