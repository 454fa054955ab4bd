"""What the commands in bench/, and the tests, import. Nothing here is a command."""
