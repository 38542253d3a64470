"""All that holds authority: keys, rules, the governor, the ledger, things and the sandbox."""
