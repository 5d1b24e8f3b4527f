"""Pure functions from samples to frames, and the presets that fix their grid."""
