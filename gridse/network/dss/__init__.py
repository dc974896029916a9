"""OpenDSS circuits: reading them, turning them into arrays, and writing them."""
