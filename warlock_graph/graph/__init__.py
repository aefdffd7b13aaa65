"""The channels and nodes, and the compiler that wires them."""
