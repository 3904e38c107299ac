"""The parts of a report that every kind of study shares."""
