"""The parts of the settings that have rules of their own."""
