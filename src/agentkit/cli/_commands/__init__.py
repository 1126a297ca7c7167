"""One file per command or group. Each defines `command`, and is imported only when it is run."""
