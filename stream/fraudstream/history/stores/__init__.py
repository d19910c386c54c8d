"""One protocol for history stores, and a backend for memory, a directory and Valkey."""
