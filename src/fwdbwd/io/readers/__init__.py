"""Reading observations from files, a batch of rows at a time."""
