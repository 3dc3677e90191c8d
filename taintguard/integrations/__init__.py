"""The guard in agent frameworks. Each framework's module is public, and needs its extra."""
