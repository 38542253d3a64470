"""The record that the governor writes: append-only, hash-chained, and written first."""
