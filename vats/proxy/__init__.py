"""A jailed program's only way out. docs/reference/proxy.md says what it does.

`proxy` takes connections, and `router` their requests. `apis` serves a lent web API, with
`bodies` for what goes up and `answers` for what comes down. `tunnels` serves any other host. Both
act only inside a call that `admission` has had judged and recorded. `wire` speaks HTTP, and only
`network` connects to anything.
"""

from vats.proxy.proxy import Proxy
from vats.proxy.routes import LentApi, LentHosts, ListedHosts
from vats.proxy.tally import Refusal, Tally

__all__ = ["LentApi", "LentHosts", "ListedHosts", "Proxy", "Refusal", "Tally"]
