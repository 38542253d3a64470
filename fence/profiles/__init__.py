"""What `fence exec` knows of particular programs and hosts. See docs/guides/profiles.md."""

from fence.profiles.host_sets import Hosts, expand_hosts
from fence.profiles.model_api import ModelApi, model_thing
from fence.profiles.plan import Launch, Plan, plan_for

__all__ = ["Hosts", "Launch", "ModelApi", "Plan", "expand_hosts", "model_thing", "plan_for"]
