"""Stand-ins for what a service calls outside: they answer on loopback, and record the calls."""
