"""What a jail's proxy is given of the owner's loans."""

import json
from collections.abc import Callable
from functools import partial

from fence.owner.client import Owner
from vats.errors import Failed, UsageError
from vats.holder import Description
from vats.interfaces import Values
from vats.keys.macaroon import Macaroon
from vats.keys.webkey import Webkey
from vats.proxy import LentApi, LentHosts


async def lent_api(owner: Owner, name: str, key: Webkey, description: Description) -> LentApi:
    """Its options are those that the thing has now. Its secrets are read at each request."""
    from vats.things.http.kind import HttpOptions  # A run with no API starts sooner without it.

    owner_key = key
    for _ in description.loans:
        owner_key = await owner.parent(owner_key)
    thing = await owner.details(owner_key)
    if not (isinstance(thing.options, HttpOptions) and thing.place):
        raise UsageError(f"{name} is not a web API of this home's, with a base URL")
    act_for, filtered = partial(owner.act_for, key), _filter_of(key, description)
    return LentApi(name, thing.place, thing.options, owner.home.secrets, act_for, filtered)


def _filter_of(key: Webkey, description: Description) -> Callable[[str, Values], Values]:
    """The governor's own, for events, which go on before their call has results to give it."""
    caveats, interface = Macaroon.parse(key.token).caveats, description.interface

    def filtered(name: str, reply: Values) -> Values:
        from vats.governor import evaluation  # Few runs come to need these.
        from vats.judge.loans import Unusable, read_loan

        loans = [read_loan("", caveat, interface, description.base) for caveat in caveats]
        if any(isinstance(rule, Unusable) for loan in loans for rule in loan.rules):
            raise Failed("the request was made, but its loan's rules cannot be read here")
        method = interface.method(name)
        return dict(
            evaluation.filtered_in_time(loans, method.results, {"reply": reply}, method)["reply"]
        )

    return filtered


def lent_hosts(owner: Owner, key: Webkey, description: Description) -> LentHosts:
    """For a key to a `net` thing. Any holder can add a loan, so only the first names addresses."""
    rules = [rule for loan in description.loans[:1] for rule in loan.rules if rule.name == "host"]
    hosts = [host for rule in rules for host in json.loads(rule.json).get("hosts", ())]
    return LentHosts(hosts, partial(owner.act_for, key))
