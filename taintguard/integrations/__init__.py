"""The guard in agent frameworks. A module without an underscore is public, and needs its extra."""
