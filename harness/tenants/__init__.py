"""Tenants: sandboxed programs that hold nothing but the stubs they were given."""
