"""Leave to open tunnels. The rules are the governor's, and the tunnels are `vats.proxy`'s."""
