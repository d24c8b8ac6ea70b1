"""What users write: the sections of a study, and its sweeps."""
