"""The vat that stands in front of every thing, applies the rules and writes the ledger."""
