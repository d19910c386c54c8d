"""Features from an entity's earlier transactions and labels, and the stores that hold them."""
