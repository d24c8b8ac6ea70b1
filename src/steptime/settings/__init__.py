"""What all settings are made of: strict groups, numbers, units, paths and presets."""
