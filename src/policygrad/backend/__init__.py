"""How programs are compiled and cached, and how devices and processes exchange arrays."""
