"""What a robot learns: the run's memory, and the library of notes, skills and reflexes with their evidence."""
