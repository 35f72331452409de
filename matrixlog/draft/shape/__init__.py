"""The passes that decide how a kernel lays its work over workgroups. None changes the program."""
