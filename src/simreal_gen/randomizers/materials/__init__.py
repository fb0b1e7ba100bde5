"""The materials factor: its keys, the named materials, and each object's draw from them."""
