"""What the log and the policy say, as plain data for the library, the commands and the gateway."""
